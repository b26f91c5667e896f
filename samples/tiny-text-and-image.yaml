version: 1
name: Text, image and text alone
description: >-
  One position row, a BOS and a closing token. All of an image's patches
  share one position, and the text-only sample keeps an empty full split.
options:
  include_end_of_generation_token: true
special_tokens: {bos_token_id: 151643}
samples:
  - text: {ids: [32, 2518, 8251]}
    vision: {latent: [1, 3, 3]}
  - text: {ids: [9707, 11, 1879, 0]}
variants:
  three position rows:
    options: {position_embedding_type: unified_3d_mrope}
