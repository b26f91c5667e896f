"""A check on one rank of a real job, or on both, neither crashes it, nor hangs it, nor changes its weights."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

LEAK, SHARDED = "cross-document-leak", "sharded or synchronised over ranks"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, root = tmp_path_factory.mktemp("ranks"), Path(__file__).parents[2]
    command = [sys.executable, "-m", "tests.tracing.two_ranks"]
    processes = [subprocess.Popen([*command, str(rank), str(folder)], cwd=root) for rank in range(2)]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / f"{rank}.json").read_text(encoding="utf-8")) for rank in range(2)]


@pytest.mark.parametrize(
    ("case", "ranks", "outcome"),
    [
        ("FSDP2 on both ranks", (0, 1), SHARDED),
        ("FSDP2 on one rank", (0,), SHARDED),
        ("FSDP2 that only forward calls", (0,), SHARDED),
        ("replicate on one rank", (0,), SHARDED),
        ("DDP on both ranks", (0, 1), LEAK),
        ("DDP on one rank", (0,), LEAK),
        ("DDP that forward calls", (0,), LEAK),
        ("a collective on one rank", (1,), "communicates with other ranks"),
    ],
)
def test_training_goes_on_unchanged(results, case, ranks, outcome):
    assert [result[case]["same weights"] for result in results] == [True, True]
    for rank in ranks:
        outcomes = results[rank][case]["outcomes"]
        assert len(outcomes) == 4 and all(outcome in said for said in outcomes), outcomes
