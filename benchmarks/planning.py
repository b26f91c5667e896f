"""Planning a dataset: against TRL's `pack_dataset`, at ten times the size, and `balanced` against `bfd`."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import seqviz
from benchmarks.harness import Row, cpu_time, median_times, megabytes, seconds, side, time_row
from seqviz.core.run_lengths import Ints, offsets
from seqviz.ui.resources import SAMPLES_FOLDER

_BUDGET = 2_048
_MILLION = 1_000_000
# Run in a fresh process, so that the peak of memory is that of `seqviz plan` alone.
_PRINT_PEAK = """
import atexit, sys
from benchmarks.harness import status_bytes
from seqviz.cli import main

atexit.register(lambda: print(status_bytes()))
main(sys.argv[1:])
"""


def run() -> Iterator[Row]:
    large, small = partial(_lengths, count=10 * _MILLION), partial(_lengths, count=_MILLION)
    times = median_times(side(_plan, large), side(_plan, small), rounds=3)
    yield time_row("`bfd` on 10M log-normal lengths", "The same on 1M", *times)
    yield from _against_trl()
    yield _peak_memory()
    yield from _balanced()


def _lengths(seed: int, count: int) -> Ints:
    """Log-normal, with a median of 148 tokens."""
    return np.ceil(np.random.default_rng(seed).lognormal(5, 0.8, count)).astype(np.int64)


def _plan(lengths: Ints) -> dict[str, Any]:
    """It truncates, as TRL's bfd does."""
    return seqviz.plan(lengths, _BUDGET, "bfd", overflow="truncate").to_dict()


def _against_trl() -> Iterator[Row]:
    import datasets
    from trl import pack_dataset

    datasets.disable_progress_bars()
    lengths = _lengths(seed=100, count=_MILLION)
    ids = pa.ListArray.from_arrays(offsets(lengths).astype(np.int32), np.ones(lengths.sum(), dtype=np.int32))
    # Given a fingerprint, the library does not hash the tokens.
    dataset = datasets.Dataset(pa.table({"input_ids": ids}), fingerprint="lengths")
    start = cpu_time()
    their_packs = len(pack_dataset(dataset, _BUDGET, "bfd"))
    their_seconds = cpu_time() - start
    our_seconds = seconds(lambda: _plan(lengths))
    our_packs = _plan(lengths)["packs"]

    work, peer = "`bfd` on 1M lengths", "TRL's `pack_dataset`"
    yield time_row(work, f"{peer}, which also moves the tokens", our_seconds, their_seconds)
    yield Row(f"{work}: packs", f"{our_packs:,}", peer, f"{their_packs:,}", f"{our_packs / their_packs:.4f}×")


def _peak_memory() -> Row:
    with tempfile.TemporaryDirectory() as folder:
        for number, shard in enumerate(np.split(_lengths(seed=0, count=10 * _MILLION), 10)):
            table = pa.table({"text": pa.repeat("a column that planning does not read", len(shard)), "length": shard})
            pyarrow.parquet.write_table(table, Path(folder, f"part-{number}.parquet"))
        command = [sys.executable, "-c", _PRINT_PEAK, "plan", folder, f"--budget={_BUDGET}", "--ranks=8", "--json"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    peak = int(output.splitlines()[-1])
    return Row("Peak memory of `seqviz plan` on 10M lengths in 10 Parquet shards", megabytes(peak))


def _balanced() -> Iterator[Row]:
    mix = SAMPLES_FOLDER / "datasets" / "video-mix.csv"
    balanced = seqviz.plan(mix, 45_056, "balanced", ranks=8)
    bfd = seqviz.plan(mix, 45_056, "bfd", ranks=8, shuffle=True)
    work, peer = "`balanced` on the sample mix, 8 ranks", "`bfd`, shuffled"
    yield Row(f"{work}: idle", f"{balanced.idle:.2%}", peer, f"{bfd.idle:.2%}")
    yield Row(f"{work}: packs", f"{balanced.packs:,}", peer, f"{bfd.packs:,}", f"{balanced.packs / bfd.packs:.3f}×")
