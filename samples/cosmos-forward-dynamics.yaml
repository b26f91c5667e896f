version: 1
name: Forward dynamics
description: >-
  Given the first frame and all 60 actions, predict the video. Actions come
  after the video and carry no loss.
preset: cosmos3-nano
samples:
  - text: Stack the blue block on the red one.
    vision:
      pixels: [61, 480, 832]
      fps: 10
      condition_frames: [0]
    action: {steps: 60, fps: 10, condition_steps: all}
variants:
  temporal causal: {options: {video_temporal_causal: true}}
