"""Other systems' files as ordinary configs. docs/importing.md lists the keys that are read."""
