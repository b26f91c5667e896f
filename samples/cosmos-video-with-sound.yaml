version: 1
name: Video with sound
description: >-
  A real clip: 12 tokens of text, 44,160 of video and 196 of sound. See their
  clocks drift on Positions, then flip supertokens on Compare.
preset: cosmos3-nano
samples:
  - text: Waves break on a pebble beach while gulls call.
    vision:
      pixels: [189, 720, 1280]
      fps: 24
    sound: {frames: 196, fps: 25}
variants:
  temporal causal: {options: {video_temporal_causal: true}}
  aligned sound: {options: {sound_base_temporal_compression_factor: 4}}
