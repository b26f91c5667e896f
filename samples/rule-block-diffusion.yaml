version: 1
name: Block diffusion
description: >-
  64 noised tokens and their clean copy, in blocks of 8. A noised block sees
  itself and the clean blocks before it, and the copy is block-causal. After
  BD3-LM (Arriola et al., 2025, arXiv:2503.09573).
layout: splits
samples:
  - splits:
      - {length: 64, mode: noise, name: noised}
      - {length: 64, mode: full, name: clean}
attention:
  rule: >-
    q.noisy == k.noisy and q.index % 64 // 8 == k.index % 64 // 8
    or not k.noisy and k.index % 64 // 8 < q.index % 64 // 8
variants:
  no rule: {attention: {rule: ""}}
