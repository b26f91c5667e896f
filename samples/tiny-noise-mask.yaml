version: 1
name: Noise splits
description: >-
  A noise split sees itself and what came before, but nothing later sees it.
  Look for the empty column under each noisy image.
layout: splits
samples:
  - splits:
      - {length: 5, mode: causal, name: prompt}
      - {length: 6, mode: noise, name: noisy image}
      - {length: 6, mode: full, name: clean image}
      - {length: 4, mode: causal, name: edit}
      - {length: 6, mode: noise, name: noisy result}
  - splits:
      - {length: 4, mode: causal, name: prompt}
      - {length: 6, mode: noise, name: noisy image}
