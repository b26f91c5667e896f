name: Chat fine-tuning
description: Three conversations packed into one row. Only the assistant's words, and the token that ends them, carry loss.
layout: tokens
options:
  mode: padding_free
  round_to: 16
  chat_template: chatml   # or llama3, gemma, mistral, or a template's Jinja text
  train_on: assistant     # or last_assistant, or all
samples:
  - messages:
      - system: You are a patient tutor. Keep your answers short.
      - user: Why is the sky blue?
      - assistant: Air scatters blue light more than red, so blue reaches you from every part of the sky.
      - user: And at sunset?
      - assistant: The light then crosses more air, and the red is what is left.
  - messages:
      - user: Write a Python function that doubles a number.
      - assistant: |-
          def double(x):
              return 2 * x
  - messages:
      - user: Say "good morning" in Greek and in Arabic.
      - assistant: |-
          Καλημέρα
          صباح الخير
variants:
  llama3: {options: {chat_template: llama3}}
  last answer only: {options: {train_on: last_assistant}}
