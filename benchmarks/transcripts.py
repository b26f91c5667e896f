"""Reading a million tokens as text, and writing a report."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import seqviz
from benchmarks.harness import Row, best_seconds, within
from seqviz.figures.transcripts import Transcript, markup, search
from seqviz.ui.resources import SAMPLES_FOLDER

_MARKERS = ["<pad>", "<|im_start|>", "<|im_end|>", "\n", "user", "assistant"]
_WORDS, _WIDTH = 5000, 4096


def conversations(tokens: int) -> dict[str, Any]:
    """Rows of turns of 128 tokens each, with loss on the answers."""
    ids = np.random.default_rng(0).integers(len(_MARKERS), _WORDS, (tokens // 256, 2, 128))
    ids[:, 0, :3], ids[:, 1, :3], ids[:, :, -2:] = (1, 4, 3), (1, 5, 3), (2, 3)
    labels = np.full_like(ids, -100)
    labels[:, 1, 3:-1] = ids[:, 1, 3:-1]
    strings = dict(enumerate([*_MARKERS, *(f" word{n}" for n in range(len(_MARKERS), _WORDS))]))
    context = {"token_strings": strings, "pad_token_id": 0, "eos_token_id": 2}
    return {"input_ids": ids.reshape(-1, _WIDTH), "labels": labels.reshape(-1, _WIDTH), "context": context}


def _last_pages(transcript: Transcript) -> None:
    for number in range(transcript.page_count - 2, transcript.page_count):
        markup.page_html(transcript.read(number))


def _command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "seqviz", *map(str, arguments)], check=True, capture_output=True)


def run() -> Iterator[Row]:
    tensors = conversations(2**20)
    large, small = seqviz.transcript(tensors), seqviz.transcript(conversations(_WIDTH))
    yield within(
        "Check a million tokens of chat and write their transcript's first page",
        "checking them",
        best_seconds(lambda: seqviz.transcript(tensors).html(), 3),
        best_seconds(lambda: seqviz.check(tensors), 3),
        2,
    )
    yield within(
        "Turn to their last row",
        "a batch of that row alone",
        best_seconds(partial(_last_pages, large)),
        best_seconds(partial(_last_pages, small)),
        2,
    )
    spelling = search.spelling_of(large)
    yield within(
        "Search them for a word",
        "writing one row",
        best_seconds(lambda: search.matches(large, spelling, "word4321")),
        best_seconds(partial(_last_pages, small)),
        5,
    )
    with TemporaryDirectory() as folder:
        for name in ("tiny-video-with-actions", "chat-fine-tuning"):
            config = SAMPLES_FOLDER / f"{name}.yaml"
            report, pack = (
                partial(_command, "report", config, "-o", Path(folder, "a.html")),
                partial(_command, "pack", config),
            )
            times = [(best_seconds(report, 1), best_seconds(pack, 1)) for _ in range(8)]
            ours, theirs = map(min, zip(*times, strict=True))
            yield within(f"`seqviz report` on `{config.name}`", "`seqviz pack`", ours, theirs, 2)
