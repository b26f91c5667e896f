version: 1
name: Three clocks
description: >-
  Video, actions and sound over one second. On Positions, sound runs four
  times as fast as the others until the variant aligns it.
preset: cosmos3-nano
samples:
  - text: {length: 4}
    vision: {latent: [4, 4, 4], fps: 12}
    action: {steps: 12, fps: 12}
    sound: {frames: 25, fps: 25}
variants:
  aligned sound:
    options: {sound_base_temporal_compression_factor: 4}
  no fps modulation:
    options: {enable_fps_modulation: false}
