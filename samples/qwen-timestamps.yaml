version: 1
name: Qwen3-VL, token by token
description: A timestamp in text stands before each pair of frames, and each pair is placed like an image.
layout: qwen_vl
preset: qwen3-vl
samples:
  - items:
      - text: 3
      - {video: [6, 64, 96], fps: 2}
      - {text: 4, loss: true}
variants:
  Qwen2.5-VL:
    preset: qwen2.5-vl
