version: 1
name: Temporal-causal world model
description: >-
  Forward dynamics as supertokens, 6,304 tokens. The applied mask is a
  staircase of 16 frames; switch to the declared mask to see how far it
  misleads.
preset: cosmos3-nano
options: {video_temporal_causal: true}
samples:
  - text: Stack the blue block on the red one.
    vision:
      pixels: [61, 480, 832]
      fps: 10
      condition_frames: [0]
    action: {steps: 60, fps: 10, condition_steps: all}
variants:
  standard: {options: {video_temporal_causal: false}}
