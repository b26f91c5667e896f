version: 1
name: Understand, then generate
description: >-
  A ViT image, a question, an answer and a noisy image, on id tables of 8 a
  side. Each image shares one position; its 2D ids say where a patch lies.
layout: interleaved
options: {max_num_patch_per_side: 8, max_latent_size: 8}
samples:
  - items:
      - vit_image: [42, 56]
      - text: {ids: [3838, 374, 419, 30]}
      - {text: {ids: [32, 8251, 13]}, loss: true}
      - {vae_image: [64, 48], loss: true}
variants:
  interpolated ids: {options: {interpolate_pos: true}}
