version: 1
name: Prompts for generation, left-padded
description: >-
  Padding goes in front, so that every row ends where generation starts.
  Positions count from each prompt's first token, not from its row's.
layout: tokens
options: {mode: left_padded, round_to: 8, pad_token_id: 151643}
samples:
  - prompt: {ids: [3838, 374, 279, 6722, 315, 9625, 30]}
  - prompt: {ids: [9707, 0]}
  - prompt: {ids: [7985, 264, 2805, 32794, 911, 279, 9396, 304, 12406, 13]}
variants:
  right-padded: {options: {mode: right_padded}}
