version: 1
name: Video frames at uneven gaps
description: >-
  A clean first frame, then three noisy ones in one full split. On the
  Positions page, each frame steps ahead by its gap in frame_indexes.
preset: bagel
samples:
  - items:
      - text: 12
      - {vae_video: [96, 128], frame_indexes: [0]}
      - {vae_video: [96, 128], frame_indexes: [4, 12, 30], loss: true}
