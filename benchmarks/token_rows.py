"""A token-row file of 100M tokens in a million rows: showing one row, against reading them all."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.numpy import load

from benchmarks.harness import Row, best_seconds, faster, within
from seqviz.core.batch import PackContext
from seqviz.systems.token_rows.window import window_batch
from seqviz.token_rows import open_rows, save_rows
from tests.systems.token_rows.files import even_rows


def run() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        large, small = Path(folder, "large.safetensors"), Path(folder, "small.safetensors")
        save_rows(even_rows(rows=1_000_000, width=100), large)
        save_rows(even_rows(rows=2_000, width=100), small)
        yield faster(
            "Open 100M token-row tokens, read and verify one row",
            "safetensors loading the file",
            best_seconds(lambda: open_rows(large).rows(777_777, 777_778)),
            best_seconds(lambda: load(large.read_bytes()), 2),
            100,
        )
        yield within(
            "Open them and lay out the window at any row",
            "a file of that window alone",
            best_seconds(lambda: window_batch(open_rows(large), 777_777, PackContext())),
            best_seconds(lambda: window_batch(open_rows(small), 0, PackContext())),
            2,
        )
        yield within(
            "Verify their million rows",
            "one SHA-256 of the file",
            best_seconds(open_rows(large).verify, 2),
            best_seconds(lambda: hashlib.sha256(large.read_bytes()), 2),
            5,
        )
