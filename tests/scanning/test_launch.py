"""Real ranks agree on their job without waiting for each other. Everything here stays on the loopback interface."""

import subprocess
import sys

import pytest

from seqviz import scanning
from tests.scanning.test_processes import ENVIRONMENT, torchrun

WITH_PROCESS_GROUPS = """
import sys
import torch.distributed as distributed
import seqviz
from tests.scanning.support import FACTS, batches

folder, rank = sys.argv[1], int(sys.argv[2])
for launch in (0, 1):
    distributed.init_process_group("gloo", f"file://{folder}/store-{launch}", rank=rank, world_size=2)
    # One rank scans while the other waits at the barrier, which would hang if a scan needed both.
    for turn in (0, 1):
        if rank == turn:
            seqviz.scan(batches(2, rank=rank), FACTS, output=f"{folder}/whole")
        distributed.barrier()
    if rank == launch:
        seqviz.scan(batches(2), FACTS, output=f"{folder}/halves")
    distributed.barrier()
    distributed.destroy_process_group()
"""

ON_ONE_RANK = """
import os, sys
if os.environ["RANK"] == sys.argv[2]:
    del os.environ["MASTER_PORT"]  # the test's port is new at each launch, and a user's is not
    import seqviz
    from tests.scanning.support import FACTS, batches
    seqviz.scan(batches(2), FACTS, output=sys.argv[1])
"""


def missing_ranks(folder):
    return [job["unfinished_ranks"] for job in scanning.load(folder).to_dict()["jobs"]]


@pytest.mark.slow
def test_each_process_group_is_one_job(tmp_path):
    command = [sys.executable, "-c", WITH_PROCESS_GROUPS, str(tmp_path)]
    ranks = [subprocess.Popen([*command, str(rank)], env=ENVIRONMENT) for rank in (0, 1)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert missing_ranks(tmp_path / "whole") == [[], []] and scanning.load(tmp_path / "whole").passed()
    assert missing_ranks(tmp_path / "halves") == [[1], [0]]


@pytest.mark.slow
def test_two_launches_of_torchrun_are_two_jobs(tmp_path):
    (script := tmp_path / "train.py").write_text(ON_ONE_RANK)
    for rank in (0, 1):
        done = torchrun(script, tmp_path / "run", rank)
        assert done.returncode == 0, done.stderr
    assert missing_ranks(tmp_path / "run") == [[1], [0]]
