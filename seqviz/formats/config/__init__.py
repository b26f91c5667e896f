"""Config files: reading their text, and the parts of the schema that every layout shares."""
