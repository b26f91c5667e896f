"""Files to values and back: configs, dumps, tables, tokenizers, chat templates and links."""
