version: 1
name: Video edit with references
description: The source and the target share their times. Two reference images follow the source.
preset: cosmos3-nano
options: {cosmos_release: 2026-08}
samples:
  - text: 48
    vision:
      pixels: [49, 480, 832]
      fps: 24
      context:
        - {name: source, pixels: [49, 480, 832]}
        - {name: reference 0, pixels: [1, 512, 512]}
        - {name: reference 1, pixels: [1, 512, 512]}
      temporal_position_groups: [0, null, null, 0]
