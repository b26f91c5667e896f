version: 1
name: Action-shifted grid leak
description: >-
  Windows are laid out for video alone, so sample 0's actions push into
  sample 1's grid. The 32 red pairs join two different samples.
preset: cosmos3-nano
model: {num_layers: 2}
attention:
  natten_parameter_list:
    - window_size: [2, 2, 2]
    - null
samples:
  - text: {length: 3}
    vision: {latent: [2, 4, 4], fps: 12}
    action: {steps: 4, fps: 12}
    repeat: 2
variants:
  dense: {attention: {natten_parameter_list: null}}
  temporal causal: {options: {video_temporal_causal: true}}
