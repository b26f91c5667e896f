"""Other systems' files as ordinary configs. docs/guides/importing.md lists the keys that are read."""
