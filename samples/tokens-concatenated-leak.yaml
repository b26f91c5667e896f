version: 1
name: Naive concatenation leaks
description: >-
  Three samples joined with no boundaries. The red blocks in the mask are
  answers reading other samples, and positions never restart.
layout: tokens
options: {mode: concatenated}
samples:
  - {prompt: 5, answer: 4}
  - {prompt: 3, answer: 3}
  - {prompt: 4, answer: 6}
variants:
  padding-free: {options: {mode: padding_free}}
