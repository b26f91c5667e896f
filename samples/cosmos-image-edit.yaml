version: 1
name: Image edit
description: >-
  The clean source comes first, then the noisy target. On Positions, the
  target starts one step later in time than its source.
preset: cosmos3-nano
samples:
  - text: Make the front door green.
    vision:
      pixels: [1, 512, 512]
      context:
        - pixels: [1, 512, 512]
