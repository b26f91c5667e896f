version: 1
name: Camera and LiDAR, 9.4 s
description: 71 latent frames and 94 sweeps on one clock, with a control each. Cosmos has not published its LiDAR grid, so this one is made up.
preset: cosmos3-nano
options: {cosmos_release: 2026-08, lidar_temporal_compression_factor: 1, max_num_tokens: null}
attention: {implementation: multiview}
samples:
  - text: 120
    vision:
      pixels: [281, 480, 832]
      fps: 30
      condition_frames: [0]
      context:
        - pixels: [281, 480, 832]
      share_temporal_positions: true
    lidar:
      latent: [94, 8, 112]
      fps: 10
      condition_frames: [0]
      context:
        - latent: [94, 8, 112]
variants:
  same view:
    attention: {attention_scope: same_view}
