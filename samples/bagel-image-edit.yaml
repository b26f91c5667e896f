version: 1
name: Two rounds of image editing
description: >-
  Each result is packed three times: noisy, clean, and for the ViT. In the
  mask, nothing later reads a noisy copy, so its column stays empty.
preset: bagel
samples:
  - items:
      - vae_image: [512, 768]
      - vit_image: [336, 504]
      - text: 24
      - {vae_image: [512, 768], loss: true}
      - vae_image: [512, 768]
      - vit_image: [336, 504]
      - text: 17
      - {vae_image: [512, 768], loss: true}
variants:
  interpolated ids: {options: {interpolate_pos: true}}
