version: 1
name: Sliding and full layers, with sinks
description: >-
  Five layers of six keep a window of 512 keys and four sinks; the sixth sees
  the whole document. Runtime shows which shards suit the mix.
layout: tokens
options: {mode: padding_free, round_to: 128}
model: {num_layers: 12}
attention: {sliding_window: 512, sliding_window_pattern: 6, num_sink_tokens: 4}
samples:
  - {prompt: 3100, answer: 1764}
  - {prompt: 420, answer: 604}
  - {prompt: 1200, answer: 592}
  - {prompt: 130, answer: 382}
variants:
  chunked:
    attention: {layer_types: [chunked_attention, chunked_attention, full_attention], attention_chunk_size: 1024}
