version: 1
name: Control transfer
description: >-
  A clean control clip and a noisy target of 22,080 tokens each. On
  Positions, time runs through the same values twice, so that frame n of
  both coincide.
preset: cosmos3-nano
samples:
  - text: A night drive that follows this depth map.
    vision:
      pixels: [93, 720, 1280]
      fps: 24
      context:
        - pixels: [93, 720, 1280]
      share_temporal_positions: true
