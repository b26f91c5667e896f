version: 1
name: Prompts and answers
description: >-
  Four rows on one tape, with no padding. The target lane is -100 under each prompt and repeats each answer,
  unshifted. Compare offers the same rows with their corrected prompts.
layout: token_rows
options: {global_cursor_start: 40}
samples:
  - prompt: [101, 734, 58, 912]
    answer: [377, 20, 2]
    corrected_prompt: [101, 734, 59, 640, 912]
    task_intent_targets: [1, 0]
  - prompt: [101, 265]
    answer: [88, 413, 506, 2]
    task_intent_targets: [0, 1]
  - prompt: [101, 47, 830, 199, 912]
    answer: [61, 2]
    corrected_prompt: [101, 47, 912]
    task_intent_targets: [0.5, 0.5]
  - prompt: [101, 322, 912]
    answer: [745, 18, 290, 64, 2]
    task_intent_targets: [1, 0]
variants:
  corrected prompts: {options: {use_corrected_prompts: true}}
