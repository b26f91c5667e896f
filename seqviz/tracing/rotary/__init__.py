"""Reading the positions that a model really uses from its rotary embedding, by watching only.

- `reader.py` notices where queries are multiplied by a table, and follows each token from there to the attention call.
- `factors.py` gives a table's exact positions, if the table is computed during the pass.
- `unwrapping.py` recovers them from the table's values, if it was computed beforehand.
"""

from seqviz.tracing.rotary.reader import RotaryReader, widened

__all__ = ["RotaryReader", "widened"]
