"""Faults of single values: ids, labels, weights and positions. test_faults.py runs them."""

from tests.checks import builders as make
from tests.checks.builders import changed, told, without

RIGHT = make.padded([8, 5])
UNLABELLED = without(RIGHT, "labels")

# rule, batch, row, and tokens that the finding must hold
FAULTS = [
    ("id-out-of-range", told(changed(UNLABELLED, "input_ids", (1, 2), 100), vocab_size=100), 1, [2]),
    ("id-out-of-range", changed(UNLABELLED, "input_ids", (1, 7), -100), 1, [7]),
]
