version: 1
name: Strided and dilated schedule
description: >-
  Local, strided and dilated windows, causal in time. Step through the
  layers on Mask. On Reach, the future stays out until the dense last layer
  lets it in.
preset: cosmos3-nano
model: {num_layers: 6}
attention:
  natten_parameter_list:
    - window_size: [2, 3, 3]
      is_causal: &time [true, false, false]
    - {window_size: [2, 4, 4], stride: [1, 4, 4], is_causal: *time}
    - {window_size: [3, 3, 4], dilation: [2, 2, 3], is_causal: *time}
    - {window_size: [2, 4, 4], stride: [1, 2, 2], is_causal: *time}
    - window_size_float: [0.5, 0.25, 0.25]
      dilation_float: 1.0
      is_causal: *time
    - null
samples:
  - text: {length: 16}
    vision: {pixels: [45, 384, 640], fps: 24}
