version: 1
name: Video to video
description: >-
  Two latent frames are given, and 46 are predicted. Look for the clean
  stretch at the start of the loss track.
preset: cosmos3-nano
samples:
  - text: Carry on as the dancer turns and bows.
    vision:
      pixels: [189, 720, 1280]
      fps: 24
      condition_frames: [0, 1]
variants:
  temporal causal: {options: {video_temporal_causal: true}}
