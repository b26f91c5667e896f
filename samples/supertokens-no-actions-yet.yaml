version: 1
name: No actions yet
description: >-
  Every slot is null, but only frame 0's values are zeroed: look for the
  dashed column on the mask.
preset: cosmos3-nano
options: {video_temporal_causal: true}
samples:
  - text: {length: 4}
    vision:
      latent: [4, 4, 6]
      fps: 12
      condition_frames: [0]
    action: {steps: 0, fps: 12}
variants:
  standard: {options: {video_temporal_causal: false}}
