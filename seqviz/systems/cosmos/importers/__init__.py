"""Other systems' files as ordinary configs. docs/reference/importing.md lists the keys that are read."""
