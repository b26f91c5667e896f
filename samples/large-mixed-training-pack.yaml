version: 1
name: Mixed training pack
description: >-
  Clips, images, robot episodes and text fill the budget of 74,000 tokens
  exactly. The largest clip takes 60% of the tokens but most of the allowed
  pairs.
preset: cosmos3-nano
samples:
  - text: {length: 212}
    vision: {pixels: [189, 720, 1280], fps: 24}
    sound: {frames: 196, fps: 25}
    timestep: 0.62
  - text: {length: 148}
    vision: {pixels: [189, 480, 832], fps: 24, condition_frames: [0]}
    timestep: 0.31
  - text: {length: 96}
    vision: {pixels: [189, 192, 320], fps: 24}
    timestep: 0.85
  - text: {length: 18}
    vision: {pixels: [17, 544, 736], fps: 5, condition_frames: [0]}
    action: {steps: 16, fps: 5}
    timestep: 0.44
    repeat: 2
  - text: {length: 64}
    vision: {pixels: [1, 960, 960]}
    timestep: 0.12
    repeat: 3
  - text: {length: 701}
