"""Everything here stays on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqviz
from seqviz import scanning
from tests.scanning.support import CROSSING, DOUBLE_BOS, FACTS, found, rows
from tests.support import ROOT

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder, some = (
        tmp_path_factory.mktemp("shards"),
        rows(45, {4: CROSSING, 21: CROSSING, 22: DOUBLE_BOS, 44: CROSSING}),
    )
    pq.write_table(pa.Table.from_pylist(some[:30]), folder / "part-0.parquet")
    (folder / "part-1.jsonl").write_text("\n".join([*map(json.dumps, some[30:]), "{"]))
    return folder


@pytest.fixture(scope="module")
def alone(shards):
    summary = seqviz.scan(shards, FACTS).to_dict()
    assert (found(summary), summary["unreadable"]) == ({CROSSING: (3, 4), DOUBLE_BOS: (1, 22)}, 1)
    return summary


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return subprocess.run(
        [*launcher, *map(str, arguments)], env=ENVIRONMENT, capture_output=True, text=True, timeout=500
    )


def test_local_workers_give_the_same_result(shards, alone):
    assert seqviz.scan(shards, FACTS, workers=2).to_dict() == alone


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_dask_cluster_gives_the_same_result(shards, alone, processes):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=processes, **local) as cluster:
        assert seqviz.scan(shards, FACTS, cluster=cluster.scheduler_address).to_dict() == alone


def test_under_torchrun_each_rank_writes_its_own_part(tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import os, sys, seqviz\n"
        "from tests.scanning.support import CROSSING, FACTS, batches\n"
        "faults = {4: CROSSING} if os.environ['RANK'] == '1' else {}\n"
        "seqviz.scan(batches(6, faults, int(os.environ['RANK'])), FACTS).save(sys.argv[1])\n"
    )
    done = torchrun(script, tmp_path / "run")
    assert done.returncode == 0, done.stderr
    assert sorted(path.name[:10] for path in (tmp_path / "run").glob("*.json")) == ["part-00000", "part-00001"]
    summary = scanning.load(tmp_path / "run").to_dict()
    assert (summary["batches"], summary["complete"], found(summary)) == (12, True, {CROSSING: (1, 4)})
    assert [each["rules"].get(CROSSING) for each in summary["ranks"]] == [None, 1]


@pytest.mark.slow
def test_the_ranks_of_the_command_share_a_dataset(shards, alone, tmp_path):
    (context := tmp_path / "context.json").write_text(json.dumps(FACTS))
    done = torchrun("-m", "seqviz", "scan", shards, "--json", "--context", context, "-o", tmp_path / "run")
    summary = json.loads(done.stdout)
    assert done.returncode == 1 and summary == scanning.load(tmp_path / "run").to_dict()
    assert found(summary) == found(alone) and summary["complete"]
    assert [summary[key] for key in ("batches", "tokens")] == [alone[key] for key in ("batches", "tokens")]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_terminated_command_keeps_what_it_had(tmp_path, workers):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(rows(1, {0: DOUBLE_BOS})[0])}\n" * 100_000)
    arguments = ["scan", tmp_path / "a.jsonl", "-o", tmp_path / "run", f"--workers={workers}"]
    with subprocess.Popen([sys.executable, "-m", "seqviz", *arguments], env=ENVIRONMENT) as process:
        while process.poll() is None and not any((tmp_path / "run").glob("part-*.json")):
            time.sleep(0.1)
        time.sleep(3)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    summary = scanning.load(tmp_path / "run").to_dict()
    assert not summary["complete"] and (workers > 1 or summary["batches"] > 0)


SLOW_SCAN = """
import os, sys, time
from pathlib import Path
from seqviz.scanning.workers import pool_of

def work(folder):
    Path(folder, str(os.getpid())).touch()
    time.sleep(600)

if __name__ == "__main__":
    with pool_of(2, None) as (pool, _):
        list(pool.map(work, [sys.argv[1]] * 2))
"""


def assert_no_child_outlives(process, ending):
    children = psutil.Process(process.pid).children(recursive=True)
    assert len(children) >= 2
    process.send_signal(getattr(signal, ending))
    try:
        process.wait(60)
    finally:
        process.kill()

    def is_running(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 60
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.1)
    survivors = list(filter(is_running, children))
    for child in survivors:
        child.kill()
    assert not survivors


def test_busy_workers_end_when_their_parent_is_killed(tmp_path):
    (script := tmp_path / "scan.py").write_text(SLOW_SCAN)
    (started := tmp_path / "started").mkdir()
    with subprocess.Popen([sys.executable, script, started], env=ENVIRONMENT) as process:
        while process.poll() is None and len(list(started.iterdir())) < 2:
            time.sleep(0.1)
        assert_no_child_outlives(process, "SIGKILL")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGTERM", "SIGHUP"])
def test_the_workers_of_the_command_end_with_it(tmp_path, ending):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(rows(1, {0: DOUBLE_BOS})[0])}\n" * 100_000)
    arguments = [sys.executable, "-m", "seqviz", "scan", tmp_path / "a.jsonl", "--workers=2"]
    with subprocess.Popen(arguments, env=ENVIRONMENT) as process:
        # The third child is multiprocessing's resource tracker.
        while process.poll() is None and len(psutil.Process(process.pid).children()) < 3:
            time.sleep(0.1)
        time.sleep(3)
        assert_no_child_outlives(process, ending)
