"""Turns and the rules about them, on a million tokens of conversations."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import seqviz
from benchmarks.harness import Row, best_seconds, within
from seqviz.formats.chat.turns import Turns
from tests.checks.planted_chat import CHAT, conversation

_TOKENS = 2**20


def conversations() -> dict[str, Any]:
    """Packed into one row. Each has two questions of 40 tokens and two answers of 80."""
    words = list(range(10, 90))
    ids, labels = conversation([("user", words[:40]), ("assistant", words)] * 2)
    columns = {"input_ids": ids, "labels": labels, "position_ids": range(len(ids))}
    return {key: np.tile(values, _TOKENS // len(ids))[None] for key, values in columns.items()}


def run() -> Iterator[Row]:
    tensors = conversations()
    without_words = {name: value for name, value in CHAT.items() if name not in ("token_strings", "chat_template")}
    yield within(
        "Open a million tokens of chat and find their turns",
        "opening them",
        best_seconds(lambda: Turns.of(seqviz.pack(tensors | {"context": CHAT})), 3),
        best_seconds(lambda: seqviz.pack(tensors | {"context": CHAT}).view, 3),
        4,
    )
    yield within(
        "Check them with their words and turns",
        "checking the ids alone",
        best_seconds(lambda: seqviz.check(tensors, CHAT), 3),
        best_seconds(lambda: seqviz.check(tensors, without_words), 3),
        2,
    )
