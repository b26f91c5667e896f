version: 1
name: Stored
preset: cosmos3-nano
options: {latent_patch_size: 1}
special_tokens: {bos_token_id: 1}
model: {num_layers: 2}
attention:
  implementation: three_way
  natten_parameter_list: [null, {window_size: [2, 2, 2]}]
samples:
  - text: {ids: [5]}
    vision: {latent: [2, 2, 4], fps: 12, condition_frames: [0]}
    timestep: [0.1, 0.9]
    repeat: 2
variants:
  unmodulated: {options: {enable_fps_modulation: false}}
