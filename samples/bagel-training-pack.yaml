version: 1
name: BAGEL training pack
description: >-
  Text-to-image, visual questions, an edit and plain text in one sequence of
  about 33,000 tokens, with cross-entropy on answers and MSE on noisy images.
preset: bagel
samples:
  - items:
      - text: 58
      - {vae_image: [1024, 1024], loss: true}
    repeat: 3
  - items:
      - vit_image: [700, 980]
      - text: 31
      - {text: 214, loss: true}
    repeat: 2
  - items:
      - vae_image: [768, 1024]
      - vit_image: [378, 504]
      - text: 22
      - {vae_image: [768, 1024], loss: true}
  - items:
      - text: 96
      - {vae_image: [512, 896], loss: true}
    repeat: 2
  - items:
      - {text: 1900, loss: true}
