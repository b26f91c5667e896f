"""Faults of single values: ids, labels, weights and positions. test_faults.py runs them."""

import torch

from tests.checks import builders as make
from tests.checks.builders import changed, told, without

RIGHT = make.padded([8, 5])
PACKED, MEGATRON = make.packed([[5, 4, 3], [4, 6]], 14), make.megatron([[5, 4, 3], [4, 6]], 14)
BAGEL = make.bagel([(2, 2), (2, 3)])
EVEN = make.padded([8, 8])
STEP = {"input_ids": [[7], [8]], "attention_mask": [[1] * 6, [0, 0, 1, 1, 1, 1]], "cache_position": [5]}
NO_EOS = changed(changed(RIGHT, "input_ids", ([0, 1], [7, 4]), [50, 51]), "labels", ([0, 1], [7, 4]), [50, 51])
UNLABELLED = without(RIGHT, "labels")

# rule, batch, row, and tokens that the finding must hold
FAULTS = [
    ("id-out-of-range", told(changed(UNLABELLED, "input_ids", (1, 2), 100), vocab_size=100), 1, [2]),
    ("id-out-of-range", changed(UNLABELLED, "input_ids", (1, 7), -100), 1, [7]),
    ("ids-not-integers", UNLABELLED | {"input_ids": RIGHT["input_ids"].bfloat16()}, 0, []),
    ("ids-not-integers", RIGHT | {"labels": RIGHT["labels"].float()}, 0, []),
    ("label-wrong", changed(EVEN, "labels", 1, EVEN["labels"][0]), 1, [1, 6]),
    ("label-wrong", changed(MEGATRON, "labels", (1, 5), 77), 1, [5]),
    ("label-wrong", changed(RIGHT, "labels", (1, 6), 77), 1, [6]),
    ("label-wrong", changed(BAGEL, "packed_label_ids", 3, 77), 0, [24]),
    ("label-out-of-range", changed(RIGHT, "labels", (1, slice(5, None)), -1), 1, [5, 7]),
    ("label-out-of-range", told(RIGHT, ignore_index=-1), 1, [5, 7]),
    ("label-out-of-range", told(changed(RIGHT, "labels", (1, 2), 100), vocab_size=100), 1, [2]),
    ("side-tensor-misaligned", RIGHT | {"labels": RIGHT["labels"][:, 1:]}, 0, [7]),
    ("weight-out-of-range", changed(MEGATRON, "loss_mask", (1, 5), float("nan")), 1, [5]),
    ("weight-out-of-range", BAGEL | {"ce_loss_weights": torch.tensor([1, 1, 1, -1, 1, 1.0])}, 0, [24]),
    ("position-wrong", changed(RIGHT, "position_ids", 1, range(0, 16, 2)), 1, [1, 4]),
    ("position-wrong", changed(PACKED, "position_ids", (1, 6), 40), 1, [6]),
    ("position-wrong", changed(PACKED, "position_ids", (1, 7), 0), 1, [7]),
    ("position-wrong", told(changed(RIGHT, "position_ids", 1, range(5, 13)), position_embedding="absolute"), 1, [0]),
    ("position-wrong", STEP | {"position_ids": [[5], [2]]}, 1, [0]),
    ("position-out-of-range", changed(RIGHT, "position_ids", (1, 2), -3), 1, [2]),
    ("position-out-of-range", told(RIGHT, position_embedding="absolute", n_positions=7), 0, [7]),
    ("bagel-patch-id-wrong", changed(BAGEL, "packed_vit_position_ids", 8, 5), 0, [21]),
    ("eos-never-appended", NO_EOS, 1, [4]),
]
