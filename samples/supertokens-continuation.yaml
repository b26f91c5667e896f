version: 1
name: KV-cache continuation
description: >-
  Every frame holds real actions. Here the first action of a supertoken
  shares its frame's time, not the last.
preset: cosmos3-nano
options: {video_temporal_causal: true}
samples:
  - text: {length: 4}
    vision:
      latent: [4, 4, 6]
      fps: 12
    action: {steps: 16, fps: 12}
variants:
  standard: {options: {video_temporal_causal: false}}
