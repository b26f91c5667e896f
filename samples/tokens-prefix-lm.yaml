version: 1
name: A bidirectional prompt
description: >-
  A prefix language model: each prompt sees all of itself, and the answer after
  it is causal. Only answers carry a loss, so nothing can be copied.
layout: tokens
options: {mode: padding_free}
attention: {prefix_lm: true}
samples:
  - {prompt: 9, answer: 7}
  - {prompt: 5, answer: 11}
variants:
  causal: {attention: {prefix_lm: false}}
