"""Planning a dataset: against TRL's `pack_dataset`, at ten times the size, and `balanced` against `bfd`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from benchmarks.harness import Row, best_seconds, faster, within
from seqviz.analysis.planning import plan
from seqviz.core.run_lengths import Ints, offsets
from seqviz.ui.resources import SAMPLES_FOLDER

_BUDGET = 2_048
_MILLION = 1_000_000
# A fresh process, whose high-water mark is that of `seqviz plan` alone.
_PEAK = """
import atexit, sys
from benchmarks.harness import status_bytes
from seqviz.cli import main

atexit.register(lambda: print(status_bytes()))
main(sys.argv[1:])
"""


def run() -> list[Row]:
    return [*_against_trl(), *_at_ten_million(), *_balanced()]


def _lengths(count: int) -> Ints:
    """Log-normal, with a median of 148 tokens."""
    return np.ceil(np.random.default_rng(0).lognormal(5, 0.8, count)).astype(np.int64)


def _figures(source: Any) -> dict[str, Any]:
    """Truncating, as TRL's bfd does."""
    return plan(source, _BUDGET, "bfd", overflow="truncate").to_dict()


def _against_trl() -> list[Row]:
    import datasets
    from trl import pack_dataset

    datasets.disable_progress_bars()
    lengths = _lengths(_MILLION)
    ids = pa.ListArray.from_arrays(offsets(lengths).astype(np.int32), np.ones(lengths.sum(), dtype=np.int32))
    # Given a fingerprint, so that the library does not hash the tokens.
    dataset = datasets.Dataset(pa.table({"input_ids": ids}), fingerprint="lengths")
    start = time.perf_counter()
    theirs = len(pack_dataset(dataset, _BUDGET, "bfd"))
    seconds, ours = time.perf_counter() - start, _figures(lengths)["packs"]
    work = "`bfd` on 1M log-normal lengths"
    return [
        faster(
            work,
            "TRL `pack_dataset`, which also moves the tokens",
            best_seconds(lambda: _figures(lengths)),
            seconds,
            20,
        ),
        Row(
            f"{work}: packs",
            "TRL `pack_dataset`",
            f"{ours:,}",
            f"{theirs:,}",
            f"{ours / theirs:.4f}×",
            "no more",
            ours <= theirs,
        ),
    ]


def _at_ten_million() -> list[Row]:
    lengths = _lengths(10 * _MILLION)
    small, large = best_seconds(lambda: _figures(lengths[:_MILLION])), best_seconds(lambda: _figures(lengths))
    with tempfile.TemporaryDirectory() as folder:
        for number, part in enumerate(np.split(lengths, 10)):
            table = pa.table({"text": pa.repeat("a column that planning does not read", len(part)), "length": part})
            pyarrow.parquet.write_table(table, Path(folder, f"part-{number}.parquet"))
        command = [sys.executable, "-c", _PEAK, "plan", folder, f"--budget={_BUDGET}", "--ranks=8", "--json"]
        peak = int(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1]) / 1e9
    return [
        within("`bfd` on 10M lengths", "the same on 1M", large, small, 15),
        Row(
            "`seqviz plan` on 10M lengths in 10 Parquet shards",
            "peak memory",
            f"{peak:.2f} GB",
            "",
            "",
            "under 2 GB",
            peak < 2,
        ),
    ]


def _balanced() -> list[Row]:
    mix, work = SAMPLES_FOLDER / "datasets" / "video-mix.csv", "`balanced` on the sample mix, 8 ranks"
    ours, bfd = plan(mix, 45_056, "balanced", ranks=8), plan(mix, 45_056, "bfd", ranks=8, shuffle=True)
    ratio = ours.packs / bfd.packs
    return [
        Row(
            f"{work}: idle", "`bfd`, shuffled", f"{ours.idle:.2%}", f"{bfd.idle:.2%}", "", "under 2%", ours.idle < 0.02
        ),
        Row(
            f"{work}: packs",
            "`bfd`",
            f"{ours.packs:,}",
            f"{bfd.packs:,}",
            f"{ratio:.3f}×",
            "within 1.01×",
            ratio <= 1.01,
        ),
    ]
