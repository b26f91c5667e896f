version: 1
name: Voice cloning
description: >-
  Two audio-out clips in one row. The reference's placeholder has the label -100, so its whole stream has no loss;
  only the second clip is trained. Codebook k starts k columns late.
layout: audio
options:
  audio_in_token_id: 90
  audio_out_token_id: 91
  pad_token_id: 0
  audio_stream_bos_id: 1024
  audio_stream_eos_id: 1025
  encode_whisper_embed: false
  use_delay_pattern: true
samples:
  - input_ids: [1, 21, 22, 82, 91, 81, 23, 24, 25, 82, 91, 81, 2]
    label_ids: [-100, -100, -100, -100, -100, -100, -100, -100, -100, 82, 91, 81, 2]
    codes:
      - [[244, 17, 803, 512], [96, 731, 408, 55], [610, 329, 74, 988], [153, 862, 467, 290]]
      - - [381, 27, 940, 116, 675, 502]
        - [758, 213, 64, 837, 449, 320]
        - [105, 596, 971, 282, 38, 714]
        - [863, 430, 179, 651, 907, 246]
variants:
  no delay: {options: {use_delay_pattern: false}}
  two codebooks: {options: {audio_num_codebooks: 2}}
