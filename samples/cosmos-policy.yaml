version: 1
name: Robot policy
description: >-
  From one frame, predict both video and 16 actions. Flip supertokens on
  Compare, and the actions lose their loss.
preset: cosmos3-nano
samples:
  - text: Put the pot on the left.
    vision:
      pixels: [17, 544, 736]
      fps: 5
      condition_frames: [0]
    action: {steps: 16, fps: 5}
variants:
  temporal causal: {options: {video_temporal_causal: true}}
