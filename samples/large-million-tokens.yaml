version: 1
name: A million tokens
description: >-
  24 clips of 720p. A dense mask would take over a terabyte; this one zooms
  from the whole pack to a single pair just as fast as a small one.
preset: cosmos3-nano
options: {max_num_tokens: null}
samples:
  - text: {length: 120}
    vision: {pixels: [189, 720, 1280], fps: 24}
    repeat: 24
variants:
  temporal causal: {options: {video_temporal_causal: true}}
