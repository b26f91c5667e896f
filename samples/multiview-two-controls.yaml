version: 1
name: Transfer with two controls
description: Each control attends with the target in a pass of its own, so the two never see each other.
preset: cosmos3-nano
options: {cosmos_release: 2026-08}
samples:
  - text: 120
    vision:
      pixels: [93, 720, 1280]
      fps: 24
      context:
        - {name: edge, pixels: [93, 720, 1280]}
        - {name: depth, pixels: [93, 720, 1280]}
      control_weights: [3, 1]
      share_temporal_positions: true
