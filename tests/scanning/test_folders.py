"""Every file under a scanned folder is read, or is named and keeps the run from passing if it could hold batches."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import seqviz
from tests.scanning.support import CROSSING, FACTS, command, found, packed, rows

FAULTY_ROWS = rows(3, {1: CROSSING})


def write(path, content=None):
    """A faulty dump or shard, by its suffix, unless the content is given."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is not None:
        path.write_text(content, encoding="utf-8")
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(FAULTY_ROWS), path)
    elif path.suffix == ".jsonl":
        write(path, "\n".join(map(json.dumps, FAULTY_ROWS)))
    elif path.suffix == ".json":
        write(path, json.dumps({key: tensor.tolist() for key, tensor in packed(1, CROSSING).items()}))
    else:
        torch.save(packed(1, CROSSING), path)


@pytest.fixture(params=["dump", "shard"])
def healthy(request, tmp_path):
    """A folder with one batch, which passes."""
    (folder := tmp_path / "data").mkdir()
    if request.param == "dump":
        torch.save(packed(0), folder / "a.pt")
    else:
        pq.write_table(pa.Table.from_pylist(rows(1)), folder / "a.parquet")
    assert seqviz.scan(folder, FACTS).passed()
    return folder


@pytest.fixture
def shards(tmp_path):
    (folder := tmp_path / "data").mkdir()
    pq.write_table(pa.Table.from_pylist(rows(1)), folder / "train-0.parquet")
    return folder


@pytest.mark.parametrize("name", ["b.pt", "b.bin", "b.parquet", "b.jsonl", "b.json", "state.json", "deep/er/b.pt"])
def test_dumps_and_shards_are_read_side_by_side(healthy, name):
    write(healthy / name)
    assert CROSSING in found(seqviz.scan(healthy, FACTS))


@pytest.mark.parametrize("name", ["b.pt", "b.parquet"])
def test_a_linked_folder_is_read(healthy, name):
    write(healthy.parent / "elsewhere" / name)
    (healthy / "more").symlink_to(healthy.parent / "elsewhere")
    assert CROSSING in found(seqviz.scan(healthy, FACTS))


def test_loops_end_and_no_folder_is_read_twice(healthy):
    write(healthy / "step-10" / "b.pt")
    write(healthy.parent / "neighbour.pt")
    for link, target in {"latest": "step-10", "self": ".", "up": "..", "step-10/back": ".."}.items():
        (healthy / link).symlink_to(target)
    run = seqviz.scan(healthy, FACTS)
    assert (run.to_dict()["batches"], run.to_dict()["complete"]) == (2, True)
    assert "step-10/b.pt" in str(run) and "latest, self, step-10/back, up" in str(run)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("b.ckpt", write),
        ("part-00001", write),
        ("_b.pt", write),
        (".old/b.parquet", write),
        ("ids.txt", lambda path: write(path, "1 5 6 2\n")),
        ("mount", lambda path: path.symlink_to("nowhere")),
        ("circle", lambda path: path.symlink_to("circle")),
        ("pipe.pt", lambda path: os.mkfifo(path)),
    ],
)
def test_what_could_hold_batches_is_named_and_the_run_does_not_pass(healthy, name, make):
    make(healthy / name)
    run = seqviz.scan(healthy, FACTS)
    summary = run.to_dict()
    assert not run.passed() and not summary["complete"] and summary["batches"] == 1
    assert name in " ".join(summary["skipped"]) and "No findings" not in str(run)


def test_a_folder_without_permission_is_named(healthy, monkeypatch):
    write(healthy / "locked" / "b.pt")
    scandir = os.scandir

    def refusing(path):
        # Permissions do not stop root, which tests may run as.
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    run = seqviz.scan(healthy, FACTS)
    assert not run.passed() and "locked cannot be read (Permission denied)" in str(run)


def test_what_holds_no_batches_does_not_fail_the_run(healthy):
    others = {"README.md": "# Data", "notes.txt": "Made in 2025.", "empty": "", ".git/HEAD": "ref", "_SUCCESS": ""}
    if (healthy / "a.pt").exists():
        others |= {"eval_log.csv": "step,loss\n1,2.5\n", "train_log.jsonl": '{"step": 1}\n{"step": 2}\n'}
    else:
        others |= {"config.json": json.dumps({"eos_token_id": [1, 2], "samples": 1}, indent=1)}
    for name, content in others.items():
        write(healthy / name, content)
    run = seqviz.scan(healthy, FACTS)
    assert run.passed() and "README.md" in str(run), run


def test_a_shard_of_no_split_is_left_out_only_by_choice(shards, capsys):
    write(shards / "extra.parquet")
    code, printed, _ = command(capsys, "scan", shards)
    assert code == 2 and "extra.parquet" in printed
    assert seqviz.scan(shards, FACTS, split="train").passed()
    assert CROSSING in found(seqviz.scan(shards, FACTS, split="train+unnamed"))


def test_a_stray_file_in_a_saved_dataset_is_named_but_a_cache_is_not(tmp_path):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset.from_list(rows(2)).save_to_disk(tmp_path)
    datasets.load_from_disk(tmp_path).map(lambda row: row)
    assert list(tmp_path.glob("cache-*")) and seqviz.scan(tmp_path, FACTS).passed()
    write(tmp_path / "b.parquet")
    run = seqviz.scan(tmp_path, FACTS)
    assert not run.passed() and "b.parquet" in str(run)


def test_a_plan_follows_links_and_names_what_it_leaves_out(shards):
    write(shards.parent / "elsewhere" / "train-1.parquet")
    (shards / "more").symlink_to(shards.parent / "elsewhere")
    (shards / "self").symlink_to(".")
    for name in ("_train-2.parquet", "train-3.json"):
        write(shards / name)
    figures = seqviz.plan(shards).to_dict()
    assert figures["samples"] == 1 + 3 and "_train-2.parquet, train-3.json" in " ".join(figures["notes"])
    (shards / "mount").symlink_to("nowhere")
    with pytest.raises(seqviz.SeqvizError, match=r"mount: .*broken link"):
        seqviz.plan(shards)
