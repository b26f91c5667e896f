version: 1
name: Offsets that disagree with the lengths
description: >-
  The supplied cum_offsets and token_num do not follow from the lengths. Six
  slots of the stream are never written, and pass for request 0: they are red.
layout: speculative
options: {max_seq_len: 10}
supplied: {cum_offsets: [2, 5, 8, 12], token_num: 32}
samples:
  - prefill: 8
  - decode: 5
  - prefill: 7
  - decode: 6
variants:
  right offsets:
    supplied: {cum_offsets: [2, 7, 10, 14], token_num: 26}
  token_num too small:
    supplied: {cum_offsets: [2, 7, 10, 14], token_num: 22}
