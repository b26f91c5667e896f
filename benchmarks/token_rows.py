"""A token-row file of 100M tokens in a million rows: showing one row, against reading them all."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from safetensors.numpy import load

from benchmarks.harness import Row, median_times, seconds, side, time_row
from seqviz.core.batch import PackContext
from seqviz.systems.token_rows.window import window_batch
from seqviz.token_rows import open_rows, save_rows
from tests.systems.token_rows.files import even_rows


def run() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        large, small = Path(folder, "large.safetensors"), Path(folder, "small.safetensors")
        save_rows(even_rows(rows=1_000_000, width=100), large)
        save_rows(even_rows(rows=2_000, width=100), small)

        times = median_times(
            side(lambda row: open_rows(large).rows(row, row + 1), _random_row),
            side(lambda _: load(large.read_bytes()), _random_row),
            rounds=3,
        )
        yield time_row("Open 100M token-row tokens, read and verify one row", "safetensors loading the file", *times)

        times = median_times(
            side(lambda row: window_batch(open_rows(large), row, PackContext()), _random_row),
            side(lambda _: window_batch(open_rows(small), 0, PackContext()), _random_row),
            rounds=5,
        )
        yield time_row("Open them and lay out the window at any row", "A file of that window alone", *times)

        ours, theirs = seconds(open_rows(large).verify), seconds(lambda: hashlib.sha256(large.read_bytes()))
        yield time_row("Verify their million rows", "One SHA-256 of the file", ours, theirs)


def _random_row(seed: int) -> int:
    return Random(seed).randrange(990_000)
