"""Qwen-VL positions that are wrong, though each row alone looks plausible."""

from tests.checks import builders as make
from tests.checks.builders import changed

QWEN = make.qwen([[(1, 2, 2)], [(1, 2, 3), (3, 1, 2)]])
ROWS = QWEN["position_ids"]

FAULTS = [
    ("mrope-positions-wrong", changed(QWEN, "position_ids", (slice(None), 1), ROWS[[0, 1, 3, 2], 1]), 1, [3, 14]),
    (
        "mrope-positions-wrong",
        changed(QWEN, "position_ids", (slice(1, None), 1, slice(8, 11)), ROWS[1:, 1, 8:11] + 3),
        1,
        [8, 10],
    ),
]
