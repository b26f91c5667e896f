version: 1
name: Text to image
description: >-
  A 960×960 image is 900 tokens. On Positions, time is constant while height
  and width each count to 29.
preset: cosmos3-nano
samples:
  - text: A red kite over a winter beach at dawn.
    vision:
      pixels: [1, 960, 960]
