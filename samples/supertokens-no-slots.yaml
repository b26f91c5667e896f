version: 1
name: No action key
description: >-
  Supertokens of patches alone. The order is that of standard packing; only
  the applied mask differs.
preset: cosmos3-nano
options: {video_temporal_causal: true}
samples:
  - text: {length: 4}
    vision:
      latent: [4, 4, 6]
      fps: 12
      condition_frames: [0]
variants:
  standard: {options: {video_temporal_causal: false}}
