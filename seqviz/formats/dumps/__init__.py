"""Dumps: one batch from the user's pipeline, in memory or as `.pt`, `.safetensors`, `.npz` or JSON.

A dump becomes a batch in these steps, which `opened.py` runs:

1. `readers.py` and `fields.py` give its values by key, as a `Dump`.
2. `keys.py` recognises the framework's convention and gives each key a role, as `DumpInputs`.
3. `rows.py` or `packed.py` turns those into values for each token, as `DumpColumns`.
4. `layout.py` builds the layout, and `layers.py` the mask of each layer.

`writing.py` saves a dump. `snapshot.py` saves the layout and masks with it, so that they need not be inferred again.
"""
