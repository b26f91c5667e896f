"""Finding turns and checking them, on a million tokens of conversations."""

from collections.abc import Iterator
from random import Random
from typing import Any

import numpy as np

import seqviz
from benchmarks.harness import Row, median_times, side, time_row
from seqviz.formats.chat.turns import Turns
from tests.checks.planted_chat import CHAT, conversation

_TOKENS = 2**20


def run() -> Iterator[Row]:
    times = median_times(
        side(lambda batch: Turns.of(seqviz.pack(batch | {"context": CHAT})), _conversations),
        side(lambda batch: seqviz.pack(batch | {"context": CHAT}).view, _conversations),
        rounds=3,
    )
    yield time_row("Open a million tokens of chat and find their turns", "Opening them", *times)

    ids_alone = {name: value for name, value in CHAT.items() if name not in ("token_strings", "chat_template")}
    times = median_times(
        side(lambda batch: seqviz.check(batch, CHAT), _conversations),
        side(lambda batch: seqviz.check(batch, ids_alone), _conversations),
        rounds=3,
    )
    yield time_row("Check them with their words and turns", "Checking the ids alone", *times)


def _conversations(seed: int) -> dict[str, Any]:
    """Packed into one row. Each has two questions of about 40 tokens and two answers of about 80."""
    random = Random(seed)

    def turn(role: str, mean_length: int) -> tuple[str, list[int]]:
        return role, random.choices(range(10, 90), k=mean_length + random.randint(-20, 20))

    columns: dict[str, list[int]] = {"input_ids": [], "labels": [], "position_ids": []}
    while len(columns["input_ids"]) < _TOKENS:
        ids, labels = conversation([turn("user", 40), turn("assistant", 80), turn("user", 40), turn("assistant", 80)])
        columns["input_ids"].extend(ids)
        columns["labels"].extend(labels)
        columns["position_ids"].extend(range(len(ids)))
    return {name: np.array([values]) for name, values in columns.items()}
