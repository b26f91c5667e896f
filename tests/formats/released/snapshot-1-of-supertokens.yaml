version: 1
name: Training
description: >-
  Frame 0 has null slots, and each later frame holds the four actions that
  led to it. The last action of a supertoken shares its frame's time.
preset: cosmos3-nano
options: {video_temporal_causal: true}
samples:
  - text: {length: 4}
    vision:
      latent: [4, 4, 6]
      fps: 12
      condition_frames: [0]
    action: {steps: 12, fps: 12}
variants:
  standard: {options: {video_temporal_causal: false}}
