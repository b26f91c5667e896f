version: 1
name: A prefix with action tokens
description: >-
  The image and the instruction see each other. The robot's state, here the
  clean first step, sees them too, and the noisy actions see everything.
  After π0 (Physical Intelligence, 2024), except that the text stays causal,
  because Cosmos trains on it.
preset: cosmos3-nano
samples:
  - text: {length: 14}
    vision: {latent: [1, 16, 16], fps: 10, condition_frames: [0]}
    action: {steps: 51, fps: 50, condition_steps: [0]}
attention:
  rule: >-
    (q.modality == "action" or k.modality != "action") and (q.noisy or not k.noisy)
    and (q.modality != "text" or k.modality != "text" or k.index <= q.index)
variants:
  no rule: {attention: {rule: ""}}
