version: 1
name: Teacher forcing over two copies
description: >-
  The clip is packed clean and then noisy. A noisy frame sees itself and the
  clean frames before it. After MAGI (Zhou et al., 2025, arXiv:2501.12389).
  On Reach, no later frame gets in.
preset: cosmos3-nano
samples:
  - text: {length: 24}
    vision:
      latent: [6, 12, 16]
      fps: 24
      context: [{latent: [6, 12, 16], name: clean}]
      share_temporal_positions: true
attention:
  rule: >-
    k.modality == "text" and (q.modality != "text" or k.index <= q.index)
    or q.modality == k.modality == "vision"
    and (not k.noisy and k.frame < q.frame or k.noisy == q.noisy and k.frame == q.frame)
variants:
  no rule: {attention: {rule: ""}}
