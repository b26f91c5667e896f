version: 1
name: Image to video
description: >-
  The first latent frame is given. On Layout its 920 tokens are clean and
  carry no loss, yet the mask treats them like any others.
preset: cosmos3-nano
samples:
  - text: The boat drifts away from the pier.
    vision:
      pixels: [189, 720, 1280]
      fps: 24
      condition_frames: [0]
variants:
  temporal causal: {options: {video_temporal_causal: true}}
