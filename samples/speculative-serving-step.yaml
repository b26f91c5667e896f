version: 1
name: A serving step of 64 requests
description: >-
  Three prompts arrive while most requests check four draft tokens each. The
  grid has half a million slots, and the stream keeps about a thousand.
layout: speculative
options: {max_seq_len: 8192, draft_width: 5}
samples:
  - {decode: 5, cached: 1840, repeat: 3}
  - prefill: 96
  - {decode: 5, cached: 412, repeat: 4}
  - {idle: true, repeat: 2}
  - {decode: 3, cached: 6021, repeat: 2}
  - prefill: 143
  - {decode: 5, cached: 977, repeat: 27}
  - prefill: 512
  - {decode: 5, cached: 3105, repeat: 19}
  - {idle: true, repeat: 4}
