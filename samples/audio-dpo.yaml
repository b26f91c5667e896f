version: 1
name: Preference pairs (DPO)
description: >-
  Two groups become four rows, every group's best answer and then every group's worst. Each row's reward is its
  score. The middle answer of group 0 is left out.
layout: audio
mode: dpo
options:
  audio_in_token_id: 90
  audio_out_token_id: 91
  pad_token_id: 0
  audio_stream_bos_id: 1024
  audio_stream_eos_id: 1025
  chunk_size_seconds: 2
  use_delay_pattern: true
  return_audio_in_tokens: false
groups:
  - scores: [0.5, 2.0, -1.0]
    samples:
      - &first
        input_ids: [1, 80, 90, 81, 82, 91, 81, 2]
        label_ids: [-100, -100, -100, -100, 82, 91, 81, 2]
        waveforms: [{seconds: 5}]
        codes: [{codebooks: 4, frames: 125}, {codebooks: 4, frames: 9}]
      - {<<: *first, codes: [{codebooks: 4, frames: 125}, {codebooks: 4, frames: 12}]}
      - {<<: *first, codes: [{codebooks: 4, frames: 125}, {codebooks: 4, frames: 3}]}
  - scores: [0.25, 1.0]
    samples:
      - &second
        input_ids: [1, 21, 22, 82, 91, 81, 2]
        label_ids: [-100, -100, -100, 82, 91, 81, 2]
        codes: [{codebooks: 4, frames: 20}]
      - {<<: *second, codes: [{codebooks: 4, frames: 8}]}
