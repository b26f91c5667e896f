"""Mistakes in masks that are written as rules."""

import seqviz

# Four tokens of text, then a clean frame and a noisy one of four tokens each.
CLIP = seqviz.pack({"samples": [{"text": {"ids": [11, 12]}, "vision": {"latent": [2, 2, 2], "condition_frames": [0]}}]})

FAULTS = [
    ("query-without-keys", CLIP.with_mask("k.index < q.index"), 0, [0]),
    ("clean-reads-noisy", CLIP.with_mask("base"), 0, [4, 7]),
]
