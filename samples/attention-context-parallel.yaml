version: 1
name: Context parallelism
description: >-
  Three samples over four ranks, padded for CUDA graphs. On Runtime, slices
  ignore sample boundaries, and the last rank's text slice is all padding.
preset: cosmos3-nano
attention:
  cp_world_size: 4
  pad_for_cuda_graphs: true
samples:
  - text: {length: 60}
    vision: {pixels: [61, 480, 832], fps: 10}
  - text: {length: 40}
    vision: {pixels: [189, 192, 320], fps: 24}
  - text: {length: 50}
    vision: {pixels: [1, 960, 960]}
