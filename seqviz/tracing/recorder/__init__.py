"""Recording any model: all of its token streams on one axis, and every attention call as a rectangle of one square.

Nothing here knows a model by name, or runs one. The modules, in the order in which a recording goes through them:

- `sources` numbers the elements of a pass's inputs, and `following` carries those numbers through each torch function
  (with `trails`, `arithmetic`, `moves` and `labels`), so that every row of a query or key says which token it is;
- `calls` reads the pairs that an attention kernel allows;
- `recorder` watches the passes, and keeps them as the `scenes` that they form;
- `square` lays a scene's tokens and calls out, `streams` names them, and `batch` makes the `Batch`;
- `meetings` judges what joins tokens outside attention, and `texts` gives a text among the streams its own checks;
- `recording` is the public `record`.
"""
