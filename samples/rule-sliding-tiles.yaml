version: 1
name: Sliding tiles
description: >-
  Tiles of 2×4×4 tokens share a window of 3×3×3 tiles, which slides inward at
  the edges. After Sliding Tile Attention (Zhang et al., 2025,
  arXiv:2502.04507), whose kernel also stores the tokens tile by tile.
preset: cosmos3-nano
samples:
  - text: {length: 24}
    vision: {latent: [10, 40, 48], fps: 24}
attention:
  rule: >-
    base and (k.modality == "text"
    or abs(min(max(q.frame // 2, 1), 3) - k.frame // 2) <= 1
    and abs(min(max(q.row // 4, 1), 3) - k.row // 4) <= 1
    and abs(min(max(q.column // 4, 1), 4) - k.column // 4) <= 1)
variants:
  no rule: {attention: {rule: ""}}
