version: 1
name: Qwen2.5-VL, three samples in one row
description: A fourth row of positions counts the tokens of each sample, and so marks the boundaries.
layout: qwen_vl
preset: qwen2.5-vl
options: {mode: padding_free}
samples:
  - items:
      - image: [224, 336]
      - text: 12
      - {text: 20, loss: true}
  - items:
      - text: 30
      - {text: 16, loss: true}
  - items:
      - {video: [8, 140, 196], fps: 1}
      - text: 9
      - {text: 24, loss: true}
variants:
  padded:
    options: {mode: right_padded}
