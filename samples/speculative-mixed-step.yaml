version: 1
name: Prefill and decode in one step
description: >-
  Two prompts, three requests with draft tokens and an idle one. Follow each
  ribbon into the stream; the idle request repeats a boundary in cu_seqlens.
layout: speculative
options: {max_seq_len: 10, draft_width: 4}
samples:
  - prefill: {ids: [3838, 374, 279, 6722, 315, 9625, 30]}
  - {decode: {ids: [785, 4226, 374, 220]}, cached: 6}
  - idle: true
  - {decode: {ids: [13, 576]}, cached: 8}
  - prefill: {ids: [7985, 264, 2805, 32794, 13]}
  - {decode: {ids: [323, 279, 9396]}, cached: 5}
