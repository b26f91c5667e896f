version: 1
name: Speech in, speech out
description: >-
  A 70-second question is cut at its pauses into four chunks, and each takes a placeholder. The answer's codes
  form the delay pattern's staircase, with the loss on each code and on the first EOS.
layout: audio
options:
  audio_in_token_id: 90
  audio_out_token_id: 91
  pad_token_id: 0
  audio_stream_bos_id: 1024
  audio_stream_eos_id: 1025
  vad_cut: true
  use_delay_pattern: true
  return_audio_in_tokens: false
samples:
  # 80 starts an audio-in clip and 82 an audio-out clip; 81 ends either.
  - input_ids: [1, 12, 80, 90, 81, 13, 2, 14, 82, 91, 81, 2]
    label_ids: [-100, -100, -100, -100, -100, -100, -100, 14, 82, 91, 81, 2]
    waveforms:
      - seconds: 70
        cuts: [[16000, 208000], [256000, 832000], [896000, 1088000]]
    codes:
      - {codebooks: 8, frames: 1750}
      - {codebooks: 8, frames: 14}
  - input_ids: [1, 80, 90, 81, 2, 82, 91, 81, 2]
    label_ids: [-100, -100, -100, -100, -100, 82, 91, 81, 2]
    waveforms: [{seconds: 4.5}]
    codes:
      - {codebooks: 8, frames: 112}
      - {codebooks: 8, frames: 250}
variants:
  drop the pauses: {options: {split_vads: true}}
  repeat triplets: {options: {duplicate_audio_triplet: true}}
  left padding: {options: {pad_left: true}}
