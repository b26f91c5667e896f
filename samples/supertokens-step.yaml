version: 1
name: Autoregressive step
description: >-
  One new frame with its four actions. The frame sits one step after the
  clock, level with its last action.
preset: cosmos3-nano
options: {video_temporal_causal: true}
samples:
  - text: {length: 4}
    vision:
      latent: [1, 4, 6]
      fps: 12
    action: {steps: 4, fps: 12}
variants:
  standard: {options: {video_temporal_causal: false}}
