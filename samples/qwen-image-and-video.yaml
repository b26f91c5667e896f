version: 1
name: Qwen2.5-VL, an image and a video
description: Time follows seconds, and the text after a picture starts past its largest position.
layout: qwen_vl
preset: qwen2.5-vl
samples:
  - items:
      - text: What happens here?
      - image: [480, 640]
      - {video: [16, 360, 640], fps: 2}
      - {text: A dog runs., loss: true}
variants:
  Qwen3-VL:
    preset: qwen3-vl
  Qwen2-VL:
    preset: qwen2-vl
