"""Reading a batch as a chat: decoding its tokens, and finding who speaks each of them.

- `words` decodes token ids to text.
- `templates` renders messages with a chat template, which runs in the process that `sandbox` defines.
- `markers` learns which strings a template puts around each turn. `well_known` lists them for popular formats.
- `spans` finds those strings in text, and `turns` maps what it finds back to the batch's tokens.
- `model_config` copies what a tokenizer knows into a batch's model config.
"""
