version: 1
name: A thousand padded rows
description: >-
  A million slots in 1,024 rows, sorted by length. On the Layout page, the
  strip beside the rows shows where the padding is; pick any row for its mask.
layout: tokens
options: {mode: right_padded, round_to: 64}
samples:
  - {prompt: 610, answer: 402, repeat: 24}
  - {prompt: 380, answer: 351, repeat: 100}
  - {prompt: 240, answer: 265, repeat: 200}
  - {prompt: 120, answer: 190, repeat: 400}
  - {prompt: 45, answer: 70, repeat: 300}
variants:
  padding-free: {options: {mode: padding_free}}
