version: 1
name: Inverse dynamics
description: >-
  Given the whole video, predict the actions. Only 60 of the 6,300
  generation tokens carry loss: look at the far right of Layout.
preset: cosmos3-nano
samples:
  - text: Stack the blue block on the red one.
    vision:
      pixels: [61, 480, 832]
      fps: 10
      condition_frames: all
    action: {steps: 60, fps: 10}
