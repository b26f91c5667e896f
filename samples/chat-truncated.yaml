name: Chat, cut too short
description: A length limit of 48 tokens cuts one answer before its end, and leaves one row with nothing to learn.
layout: tokens
options: {mode: right_padded, chat_template: llama3, max_length: 48}
samples:
  - messages:
      - user: Name a prime number.
      - assistant: Seven.
  - messages:
      - user: How do I boil an egg?
      - assistant: >-
          Bring a pan of water to the boil, lower the egg in with a spoon, and wait for seven minutes. Then cool it
          under the tap, so that the shell comes away easily.
  - messages:
      - user: >-
          Summarise this in one line. The committee met on Tuesday to discuss the new bridge. After three hours,
          and despite the cost, its members agreed that work should begin in the spring, provided that the river
          is low enough.
      - assistant: Work on the bridge should start in spring.
variants:
  no limit: {options: {max_length: null}}
  keep the end: {options: {truncation: keep_end}}
