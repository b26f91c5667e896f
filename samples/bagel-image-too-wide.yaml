version: 1
name: An image wider than its id table
description: >-
  A VAE image of 24×40 patches on a table of 32 a side. Extrapolated ids wrap
  into the next row, so far-apart patches share one: they are red.
layout: interleaved
options: {max_latent_size: 32}
samples:
  - items:
      - text: 20
      - {vae_image: [384, 640], loss: true}
variants:
  a table of 64: {options: {max_latent_size: 64}}
