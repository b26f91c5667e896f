version: 1
name: Four prompts, right-padded
description: >-
  One row for each sample, padded to the longest. The Tokens page puts the four
  modes side by side: padding wastes slots, and concatenation leaks.
layout: tokens
options: {mode: right_padded}
samples:
  - {prompt: 4, answer: 3}
  - {prompt: 7, answer: 5}
  - {prompt: 2, answer: 2}
  - {prompt: 3, answer: 6}
variants:
  left-padded: {options: {mode: left_padded}}
  padding-free: {options: {mode: padding_free}}
  concatenated: {options: {mode: concatenated}}
