version: 1
name: Diffusion forcing
description: >-
  Each frame has its own timestep. On Layout, the timestep track darkens
  from frame to frame while the first frame stays clean.
preset: cosmos3-nano
samples:
  - text: {length: 5}
    vision:
      latent: [6, 4, 6]
      fps: 24
      condition_frames: [0]
    timestep: [0.0, 0.1, 0.3, 0.5, 0.7, 0.9]
variants:
  temporal causal: {options: {video_temporal_causal: true}}
