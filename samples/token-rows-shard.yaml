version: 1
name: A shard of a million tokens
description: >-
  3,000 rows of three kinds. Zoom out: the tape turns pale where prompts are long and little carries a target.
  Save it as a token-row file with `seqviz pack -o`.
layout: token_rows
samples:
  - {prompt: 60, answer: 240, repeat: 1500}
  - {prompt: 180, answer: 70, repeat: 1000}
  - {prompt: 560, answer: 40, repeat: 500}
