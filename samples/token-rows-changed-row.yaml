version: 1
name: A changed row
description: >-
  One token of row 2 was replaced after the rows were hashed. Nothing else gives it away, but verifying names
  the row, and the tape shows it in red.
layout: token_rows
samples:
  - {prompt: [101, 734, 58, 912], answer: [377, 20, 2]}
  - {prompt: [101, 265], answer: [88, 413, 506, 2]}
  - prompt: [101, 47, 830, 199, 912]
    answer: [61, 154, 2]
    tamper: {answer: [61, 155, 2]}
  - {prompt: [101, 322, 912], answer: [745, 18, 290, 2]}
