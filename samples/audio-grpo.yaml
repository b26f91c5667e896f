version: 1
name: Reward groups (GRPO)
description: >-
  Uneven groups are flattened in order and padded on the left. Rewards and group ids stay in line with the rows.
  The encoder is xcodec, at 24,000 Hz.
layout: audio
mode: grpo
options:
  audio_in_token_id: 90
  audio_out_token_id: 91
  pad_token_id: 0
  audio_stream_bos_id: 1024
  audio_stream_eos_id: 1025
  encoder: xcodec
  encoder_padding_method: longest
  chunk_size_seconds: 1.5
  pad_left: true
  use_delay_pattern: true
groups:
  - samples:
      - &first
        input_ids: [1, 80, 90, 81, 82, 91, 81, 2]
        label_ids: [-100, -100, -100, -100, 82, 91, 81, 2]
        waveforms: [{seconds: 4}]
        codes: [{codebooks: 4, frames: 100}, {codebooks: 4, frames: 9}]
        reward: 1
        group_id: 0
      - {<<: *first, reward: 0, codes: [{codebooks: 4, frames: 100}, {codebooks: 4, frames: 5}]}
      - {<<: *first, reward: -1, codes: [{codebooks: 4, frames: 100}, {codebooks: 4, frames: 40}]}
  - samples:
      - &second
        input_ids: [1, 21, 82, 91, 81, 2]
        label_ids: [-100, -100, 82, 91, 81, 2]
        codes: [{codebooks: 4, frames: 7}]
        reward: 0.5
        group_id: 1
      - {<<: *second, reward: -0.5, codes: [{codebooks: 4, frames: 11}]}
