version: 1
name: Chunk-causal with a sink frame
description: >-
  A chunk of two frames sees itself, the chunk before it and frame 0. After
  the frame sink of LongLive (2025, arXiv:2509.22622). Click the mask to see
  which clause decides a pair.
preset: cosmos3-nano
samples:
  - text: {length: 24}
    vision: {latent: [12, 12, 16], fps: 24}
attention:
  rule: >-
    k.modality == "text" and (q.modality != "text" or k.index <= q.index)
    or q.modality == k.modality == "vision" and (k.frame == 0 or 0 <= q.frame // 2 - k.frame // 2 <= 1)
variants:
  every fourth layer sees all the past:
    attention:
      rule: >-
        base and (q.modality == "text" or k.frame <= 0
        or 0 <= q.frame // 2 - k.frame // 2 <= 1 or layer % 4 == 3 and k.frame <= q.frame)
  no rule: {attention: {rule: ""}}
