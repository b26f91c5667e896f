"""A config as a value: its data, checked against a schema. `formats/config` reads and writes its text."""
