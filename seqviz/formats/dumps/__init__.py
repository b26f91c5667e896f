"""Dumps: one batch from the user's own pipeline, as `.pt`, `.safetensors`, `.npz` or JSON."""
