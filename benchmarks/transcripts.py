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
from benchmarks.harness import Row, Work, median_times, side, time_row
from seqviz.figures.transcripts import Transcript, markup, search
from seqviz.ui.resources import SAMPLES_FOLDER

_MARKERS = ["<pad>", "<|im_start|>", "<|im_end|>", "\n", "user", "assistant"]
_VOCABULARY = 5000
_ROW_LENGTH = 4096


def run() -> Iterator[Row]:
    large = partial(_conversations, tokens=2**20)
    first_page = side(lambda batch: seqviz.transcript(batch).html(), large)
    times = median_times(first_page, side(seqviz.check, large), rounds=3)
    yield time_row("Check a million tokens of chat and write their transcript's first page", "Checking them", *times)

    one_row = side(_write_last_row, lambda seed: seqviz.transcript(_conversations(seed, _ROW_LENGTH)))
    times = median_times(side(_write_last_row, lambda seed: _opened(large(seed))), one_row, rounds=3)
    yield time_row("Turn to their last row", "A batch of that row alone", *times)

    sixteenth = side(lambda transcripts: list(map(str, transcripts)), _sixteenths)
    times = median_times(side(str, lambda seed: seqviz.transcript(large(seed))), sixteenth, rounds=1)
    yield time_row("Print all of their transcript", "Printing them as 16 batches", *times)

    def searching(seed: int) -> Work:
        transcript = _opened(large(seed))
        return partial(search.matches, transcript, search.decode_transcript(transcript), f"word{4321 + seed}")

    yield time_row("Search them for a word", "Writing one row", *median_times(searching, one_row, rounds=3))

    for name in ("tiny-video-with-actions.yaml", "chat-fine-tuning.yaml"):
        yield _report(SAMPLES_FOLDER / name)


def _conversations(seed: int, tokens: int) -> dict[str, Any]:
    """Rows of turns of 128 tokens each, with loss on the answers."""
    ids = np.random.default_rng(seed).integers(len(_MARKERS), _VOCABULARY, (tokens // 256, 2, 128))
    ids[:, 0, :3] = (1, 4, 3)  # <|im_start|>user\n
    ids[:, 1, :3] = (1, 5, 3)  # <|im_start|>assistant\n
    ids[:, :, -2:] = (2, 3)  # <|im_end|>\n
    labels = np.full_like(ids, -100)
    labels[:, 1, 3:-1] = ids[:, 1, 3:-1]
    strings = [*_MARKERS, *(f" word{number}" for number in range(len(_MARKERS), _VOCABULARY))]
    context = {"token_strings": dict(enumerate(strings)), "pad_token_id": 0, "eos_token_id": 2}
    return {"input_ids": ids.reshape(-1, _ROW_LENGTH), "labels": labels.reshape(-1, _ROW_LENGTH), "context": context}


def _sixteenths(seed: int) -> list[Transcript]:
    return [seqviz.transcript(_conversations(16 * seed + number, 2**16)) for number in range(16)]


def _opened(batch: dict[str, Any]) -> Transcript:
    """A transcript whose first page has been shown, as it has before a user turns the page or searches."""
    transcript = seqviz.transcript(batch)
    transcript.html()
    return transcript


def _write_last_row(transcript: Transcript) -> None:
    """A row fills two pages."""
    for number in range(transcript.page_count - 2, transcript.page_count):
        markup.page_html(transcript.read(number))


def _report(config: Path) -> Row:
    """Each command is a new process, so nothing carries over from one round to the next."""

    def command(*arguments: object) -> Work:
        return partial(
            subprocess.run, [sys.executable, "-m", "seqviz", *map(str, arguments)], check=True, capture_output=True
        )

    with TemporaryDirectory() as folder:
        report, pack = command("report", config, "-o", Path(folder, "report.html")), command("pack", config)
        times = median_times(lambda _: report, lambda _: pack, rounds=3)
    return time_row(f"`seqviz report` on `{config.name}`", "`seqviz pack`", *times)
