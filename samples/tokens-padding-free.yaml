version: 1
name: Fine-tuning batch, padding-free
description: >-
  Sixteen chat samples in one row with cu_seqlens, rounded to 128. One long
  sample would make most of a padded batch padding.
layout: tokens
options: {mode: padding_free, round_to: 128, pad_token_id: 151643}
samples:
  - {prompt: 212, answer: 388}
  - {prompt: 64, answer: 121}
  - {prompt: 1530, answer: 1811}
  - {prompt: 97, answer: 640}
  - {prompt: 410, answer: 52}
  - {prompt: 38, answer: 276}
  - {prompt: 866, answer: 730}
  - {prompt: 143, answer: 19}
  - {prompt: 301, answer: 455}
  - {prompt: 55, answer: 902}
  - {prompt: 1204, answer: 87}
  - {prompt: 76, answer: 164}
  - {prompt: 189, answer: 333}
  - {prompt: 520, answer: 611}
  - {prompt: 29, answer: 48}
  - {prompt: 247, answer: 1090}
variants:
  right-padded: {options: {mode: right_padded}}
  concatenated: {options: {mode: concatenated}}
