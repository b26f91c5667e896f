version: 1
name: Text to video, 480p
description: >-
  189 frames at 832×480 become 48 latent frames and 18,720 tokens, all
  noisy. Zoom into the top left corner of the mask to find the caption.
preset: cosmos3-nano
samples:
  - text: A tram climbs a steep street in the rain.
    vision:
      pixels: [189, 480, 832]
      fps: 24
variants:
  temporal causal: {options: {video_temporal_causal: true}}
