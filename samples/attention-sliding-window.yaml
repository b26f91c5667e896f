version: 1
name: Sliding window
description: >-
  Every layer sees 8 frames by 7 rows by 9 columns of a full 720p clip.
  Click a video query to see its window on the frames, then ask Reach how
  many layers cross the clip.
preset: cosmos3-nano
model: {num_layers: 12}
attention:
  natten_parameter_list:
    - &window {window_size: [8, 7, 9]}
    - *window
    - *window
    - *window
    - *window
    - *window
    - *window
    - *window
    - *window
    - *window
    - *window
    - *window
samples:
  - text: {length: 24}
    vision: {pixels: [189, 720, 1280], fps: 24}
