version: 1
name: Two robot clips
description: >-
  Two samples, small enough to read token by token. Text is a causal
  triangle, video and actions see their whole sample, and nothing crosses
  from one sample to the other.
preset: cosmos3-nano
samples:
  - text: {length: 6}
    vision:
      latent: [3, 4, 6]
      fps: 12
      condition_frames: [0]
    action: {steps: 8, fps: 12}
  - text: {length: 4}
    vision:
      latent: [2, 4, 4]
      fps: 12
      condition_frames: [0]
    action: {steps: 4, fps: 12}
    timestep: 0.8
variants:
  temporal causal: {options: {video_temporal_causal: true}}
