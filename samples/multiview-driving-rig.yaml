version: 1
name: Driving rig, 11 cameras
description: A control and a target of 11 cameras each, 161,920 generation tokens. A noisy token sees its own camera and its own frame.
preset: cosmos3-nano
options: {cosmos_release: 2026-08, max_num_tokens: null}
attention: {implementation: multiview, attention_scope: same_view_or_frame, query_block_size: 256}
samples:
  - text: 299
    vision:
      pixels: [29, 720, 1280]
      fps: 30
      views: 11
      condition_frames: [0]
      context:
        - pixels: [29, 720, 1280]
      share_temporal_positions: true
variants:
  same view:
    attention: {attention_scope: same_view}
  explicit times:
    options: {vision_temporal_position_mode: uniae_source_right_edge}
