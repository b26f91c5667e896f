version: 1
name: Cuts and triplets
description: >-
  With split_vads the pauses are in no chunk, and turn grey. Each chunk repeats the whole triplet of audio start,
  placeholder and audio end. Padding to the longest chunk spares the encoder most of its 30 seconds.
layout: audio
options:
  audio_in_token_id: 90
  audio_out_token_id: 91
  pad_token_id: 0
  audio_stream_bos_id: 1024
  audio_stream_eos_id: 1025
  vad_cut: true
  split_vads: true
  duplicate_audio_triplet: true
  chunk_size_seconds: 4
  encoder_padding_method: longest
  use_delay_pattern: true
  pad_left: true
samples:
  - input_ids: [1, 80, 90, 81, 15, 80, 90, 81, 2, 31, 32, 2]
    label_ids: [-100, -100, -100, -100, -100, -100, -100, -100, -100, 31, 32, 2]
    waveforms:
      - {seconds: 12, cuts: [[8000, 48000], [72000, 176000]]}
      - {seconds: 5, cuts: [[16000, 64000]]}
    codes:
      - {codebooks: 4, frames: 300}
      - {codebooks: 4, frames: 125}
  - input_ids: [1, 80, 90, 81, 2, 33, 2]
    label_ids: [-100, -100, -100, -100, -100, 33, 2]
    waveforms: [{seconds: 3}]
    codes: [{codebooks: 4, frames: 75}]
