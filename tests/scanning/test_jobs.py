"""No save loses a run or touches a user's file, and no run passes unless all of its jobs came to their end."""

import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seqviz
from seqviz import scanning
from seqviz.figures.report.runs import run_report
from seqviz.scanning.run import start_run
from seqviz.scanning.scanner import Scanner, setup_of
from seqviz.scanning.tally import Place
from seqviz.scanning.verdict import differences
from tests.scanning.support import CROSSING, DOUBLE_BOS, FACTS, batches, command, found, packed, rows


def interrupted(given):
    yield from given
    raise KeyboardInterrupt


def scan(given, folder=None, **options):
    return seqviz.scan(given, FACTS, output=folder, progress=False, **options)


def as_rank(rank, ranks, **variables):
    return mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(ranks), **variables)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_rows(path, count, faults=None):
    path.write_text("\n".join(map(json.dumps, rows(count, faults))))
    return path


def assert_not_passed(folder, capsys, word):
    """Everywhere that a user reads a verdict."""
    run = scanning.load(folder)
    assert not run.passed() and not run.to_dict()["complete"] and not run.is_faulty()
    code, printed, _ = command(capsys, "scan", folder)
    assert code == 2
    for text in (str(run), printed, run_report(run)):
        assert word in text and "No findings" not in text


# Nothing is lost


def test_two_scans_into_one_folder_add_up(tmp_path):
    first = scan(batches(4, {1: CROSSING}), tmp_path)
    before = contents(tmp_path)
    second = scan(batches(3), tmp_path)
    assert before.items() < contents(tmp_path).items() and second.passed()

    run = scanning.load(tmp_path)
    summary = run.to_dict()
    assert (summary["batches"], summary["complete"], found(run)) == (7, True, {CROSSING: (1, 1)})
    assert [(job["batches"], job["errors"]) for job in summary["jobs"]] == [(4, [CROSSING]), (3, [])]
    assert [run.job(job["id"]).to_dict() for job in summary["jobs"]] == [first.to_dict(), second.to_dict()]
    assert run.worst().tensors()["labels"].equal(packed(1, CROSSING)["labels"])
    with pytest.raises(seqviz.SeqvizError, match=summary["jobs"][0]["id"]):
        run.job("other")


def test_two_scans_at_once_are_both_kept(tmp_path):
    both_have_begun = Barrier(2, timeout=60)

    def stream(fault):
        both_have_begun.wait()
        yield from batches(3, {2: fault})

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda fault: scan(stream(fault), tmp_path), [CROSSING, DOUBLE_BOS]))
    run = scanning.load(tmp_path)
    assert found(run) == {CROSSING: (1, 2), DOUBLE_BOS: (1, 2)} and run.worst(CROSSING) and run.worst(DOUBLE_BOS)


def test_a_refused_scan_leaves_the_folder_as_it_was(tmp_path):
    scan(batches(2), tmp_path)
    before = contents(tmp_path)
    with pytest.raises(seqviz.SeqvizError, match="no batches"):
        scan(iter([]), tmp_path)
    assert contents(tmp_path) == before


def test_a_users_files_are_neither_touched_nor_read_as_parts(tmp_path):
    mine = {
        "part-00000.json": b'{"text": "a"}\n{"text": "b"}\n',
        "part-00001.json": b"[1, 2]",
        "part-00001-from-3.json": b"my notes",
        "part-00000-batch-0-0123456789ab.safetensors": b"mine",
    }
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    run = scan(batches(3), tmp_path)
    assert mine.items() < contents(tmp_path).items()
    assert scanning.load(tmp_path).to_dict() == run.to_dict()


def test_saving_again_counts_nothing_twice(tmp_path):
    first, second = scan(batches(2, {0: CROSSING}), tmp_path), scan(batches(3), tmp_path)
    before = contents(tmp_path)
    for run in (first, scanning.load(tmp_path), scanning.merge(first, second, tmp_path)):
        run.save(tmp_path)
    assert contents(tmp_path) == before
    assert scanning.merge(first, first, tmp_path).to_dict()["batches"] == 5


def test_an_old_copy_never_replaces_a_newer_part(tmp_path):
    copies = []

    def stream():
        copies.append(scanning.load(tmp_path / "run"))
        copies[0].save(tmp_path / "copy")
        yield from batches(3)

    scan(stream(), tmp_path / "run")
    copies[0].save(tmp_path / "run")
    scanning.load(tmp_path / "run").save(tmp_path / "copy")
    for folder in ("run", "copy"):
        assert scanning.load(tmp_path / folder).to_dict()["batches"] == 3
    assert scanning.merge(copies[0], tmp_path / "run").passed()


def test_a_part_removes_the_dumps_that_it_no_longer_keeps(tmp_path):
    run = start_run("growing")
    scanner = Scanner(setup_of(FACTS, None), run.tally)
    for step in range(4):
        scanner.check(packed(step, lengths=[8 + step]), Place(step))
        run.save(tmp_path)
    (dump,) = tmp_path.glob("*.safetensors")
    assert "-batch-3-" in dump.name


@pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")
def test_only_the_user_can_read_a_saved_run(tmp_path):
    scan(batches(2, {1: CROSSING}), tmp_path / "run")
    scanning.load(tmp_path / "run").save(tmp_path / "copy")
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*/*")} == {0o600}


# Scanning a path again


def test_scanning_fixed_data_again_supersedes_the_earlier_scan(tmp_path, capsys):
    data, folder = write_rows(tmp_path / "data.jsonl", 4, {1: CROSSING}), tmp_path / "run"
    scan(data, folder)
    before = contents(folder)
    (context := tmp_path / "context.json").write_text(json.dumps(FACTS))
    code, printed, _ = command(capsys, "scan", write_rows(data, 4), "--context", context, "-o", folder)
    assert code == 0 and "also holds earlier jobs" in printed

    run = scanning.load(folder)
    (earlier,) = run.to_dict()["superseded"]
    assert run.passed() and run.to_dict()["batches"] == 4 and before.items() < contents(folder).items()
    assert f"superseded by a later scan: job {earlier['id']}" in str(run) and "4 batches, 1 error" in str(run)
    assert run.job(earlier["id"]).worst(CROSSING).tensors()["labels"].equal(packed(1, CROSSING)["labels"][0])
    assert [command(capsys, "scan", folder, *flags)[0] for flags in ([], ["--job", earlier["id"]])] == [0, 1]


@pytest.mark.parametrize("difference", ["path", "machine", "limit", "interrupted", "merged"])
def test_a_scan_that_covers_less_hides_no_earlier_error(tmp_path, difference):
    data, folder = write_rows(tmp_path / "data.jsonl", 4, {3: CROSSING}), tmp_path / "run"
    first = scan(data, None if difference == "merged" else folder)
    if difference == "path":
        (tmp_path / "other").mkdir()
        scan(write_rows(tmp_path / "other" / "data.jsonl", 4), folder)
    elif difference == "machine":
        with mock.patch("socket.gethostname", return_value="another-node"):
            scan(write_rows(data, 4), folder)
    elif difference == "limit":
        scan(data, folder, limit=2)
    elif difference == "interrupted":
        seqviz.scan(data, FACTS, output=folder, progress=mock.Mock(side_effect=KeyboardInterrupt))
    else:
        scanning.merge(first, scan(write_rows(data, 4))).save(folder)
    assert found(scanning.load(folder)) == {CROSSING: (1, 3)}


def test_a_scan_that_cannot_run_a_rule_hides_no_error_of_that_rule(tmp_path):
    data, folder = write_rows(tmp_path / "data.jsonl", 3, {1: DOUBLE_BOS}), tmp_path / "run"
    scan(data, folder)
    assert seqviz.scan(data, FACTS | {"bos_token_id": None}, output=folder, progress=False).passed()
    assert found(scanning.load(folder)) == {DOUBLE_BOS: (1, 1)}


def test_a_scan_without_the_model_hides_no_error_of_the_model(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes))
    # The model is not told of the boundaries, which no batch can show.
    model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, {"input_ids": kwargs["input_ids"]}), with_kwargs=True
    )
    (dumps := tmp_path / "dumps").mkdir()
    torch.save(packed(0), dumps / "0.pt")
    context = FACTS | {"model_type": "llama"}
    assert "cross-document-leak" in found(seqviz.scan(dumps, context, model=model, output=tmp_path / "run"))
    assert "cross-document-leak" in seqviz.scan(dumps, context, output=tmp_path / "run").to_dict()["ran"]
    assert "cross-document-leak" in found(scanning.load(tmp_path / "run"))


def test_a_whole_scan_supersedes_a_trial_and_an_interrupted_one(tmp_path):
    data, folder = write_rows(tmp_path / "data.jsonl", 4), tmp_path / "run"
    scan(data, folder, limit=2)
    seqviz.scan(data, FACTS, output=folder, progress=mock.Mock(side_effect=KeyboardInterrupt))
    assert not scanning.load(folder).passed()
    scan(data, folder)
    assert scanning.load(folder).passed() and scanning.load(folder).to_dict()["batches"] == 4


# Nothing unfinished passes


def test_a_merge_with_an_interrupted_run_is_unfinished(tmp_path, capsys):
    whole, cut = scan(batches(3)), scan(interrupted(batches(2)))
    assert not scanning.merge(whole, cut).passed() and not scanning.merge(cut, whole).passed()
    scanning.merge(whole, cut).save(tmp_path)
    assert_not_passed(tmp_path, capsys, "Unfinished")
    assert f"unfinished: job {cut.parts[0].origin.job} (generator, " in str(scanning.load(tmp_path))


def test_a_rule_is_not_called_fixed_by_an_unfinished_run():
    before, after = scan(batches(3, {2: CROSSING})), scan(interrupted(batches(2)))
    assert "none among the checked batches in B" in differences(before.to_dict(), after.to_dict())[0]


def test_a_job_is_complete_once_every_rank_has_saved(tmp_path):
    def on_rank(rank):
        with as_rank(rank, 3):
            scan(batches(3, {2: CROSSING} if rank == 2 else {}), tmp_path)
        return scanning.load(tmp_path)

    on_rank(0)
    assert "no finished part is here from 1" in str(on_rank(2))
    run = on_rank(1)
    assert "first in batch 2 on rank 2" in str(run) and run.to_dict()["complete"]


@pytest.mark.parametrize("saving_rank", [0, 1])
def test_an_earlier_job_does_not_fill_in_a_missing_rank(tmp_path, capsys, saving_rank):
    """Here nothing tells the two launches apart."""
    for rank in (0, 1, saving_rank):
        with as_rank(rank, 2):
            scan(batches(2, rank=rank), tmp_path)
    assert_not_passed(tmp_path, capsys, f"no finished part is here from {1 - saving_rank}")


@pytest.mark.parametrize("variable", ["TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "SEQVIZ_JOB"])
def test_halves_of_two_launches_are_no_whole(tmp_path, capsys, variable):
    for rank in (0, 1):
        with as_rank(rank, 2, **{variable: f"launch-{rank}"}):
            scan(batches(2), tmp_path)
    assert_not_passed(tmp_path, capsys, "Unfinished")


def test_a_failed_trace_makes_the_run_incomplete(tmp_path, capsys):
    run = scan(batches(2), tmp_path, model=torch.nn.Linear(2, 2))
    assert not run.passed() and "skipped: The model was not traced on batch 0" in str(run)
    assert_not_passed(tmp_path, capsys, "Incomplete")
    assert not scanning.merge(scan(batches(1)), run).passed()
    with as_rank(1, 2):
        assert scan(batches(2)).passed() and not scan(batches(2), model=torch.nn.Linear(2, 2)).passed()


def test_a_run_without_a_batch_does_not_pass(tmp_path, capsys):
    for rank in (0, 1):
        with as_rank(rank, 2):
            scan([], tmp_path)
    assert_not_passed(tmp_path, capsys, "No batch was checked")


def train(folder, first_step, last_step, crashes, training="out"):
    run = start_run("training", training=training, first_step=first_step)
    scanner = Scanner(setup_of(FACTS, None), run.tally)
    for step in range(first_step, last_step):
        scanner.check(packed(step), Place(step, run.rank or 0))
        run.reach(step + 1)
    if not crashes:
        scanner.finish(run.rank or 0)
    run.save(folder)


@pytest.mark.parametrize(
    ("jobs", "passes"),
    [
        ([(0, 2, False), (2, 3, True)], False),
        ([(0, 2, False), (2, 2, True)], False),
        ([(0, 3, True), (2, 4, False)], True),
        ([(0, 3, True), (2, 3, True), (2, 4, False)], True),
        ([(0, 3, True), (2, 4, False), (2, 3, True)], False),
        ([(0, 1, True), (2, 4, False)], False),  # nothing is known of step 1
        ([(0, 3, True), (2, 4, False, "another training run")], False),
        ([(0, 3, True), (0, 4, False)], False),
    ],
)
def test_a_crashed_job_is_made_whole_only_by_its_resumption(tmp_path, jobs, passes):
    for job in jobs:
        train(tmp_path, *job)
    assert scanning.load(tmp_path).passed() == passes


def test_a_rank_is_not_resumed_by_its_neighbour(tmp_path):
    for rank in (0, 1):
        with as_rank(rank, 2):
            train(tmp_path, 2, 4, crashes=rank == 0)
    assert scanning.load(tmp_path).to_dict()["unfinished_ranks"] == [0]


TWINS = "ranks-read-same-data"  # every rank gets the same batches here
# A rank gets some batches, of which the first may be faulty. It finishes, is interrupted, or never starts.
RANKS = st.tuples(st.integers(1, 2), st.booleans(), st.sampled_from(["ends", "ends", "ends", "stops", "absent"]))
JOBS = st.tuples(st.lists(RANKS, min_size=1, max_size=2), st.sampled_from(["output", "save", "merge", "folder"]))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(JOBS, min_size=1, max_size=4))
def test_any_sequence_of_jobs_loses_no_batch_and_passes_only_if_all_finished(tmp_path_factory, jobs):
    folder, earlier_runs = tmp_path_factory.mktemp("run"), []
    total, faulty, all_finished = 0, 0, True
    for number, (ranks, way) in enumerate(jobs):
        if all(fate == "absent" for _, _, fate in ranks):
            continue
        for rank, (count, has_fault, fate) in enumerate(ranks):
            all_finished &= fate == "ends"
            if fate == "absent":
                continue
            total, faulty = total + count, faulty + has_fault
            some = batches(count, {0: CROSSING} if has_fault else {})
            with as_rank(rank, len(ranks), SLURM_JOB_ID=str(number)):
                run = scan(
                    some if fate == "ends" else interrupted(some), folder if way == "output" else None, ignore=TWINS
                )
            if way == "save":
                run.save(folder)
            elif way == "merge":
                scanning.merge(run, earlier_runs).save(folder)
            elif way == "folder":
                run.save(elsewhere := tmp_path_factory.mktemp("elsewhere"))
                scanning.merge(elsewhere, [folder] if earlier_runs else []).save(folder)
            earlier_runs.append(run)

        loaded = scanning.load(folder)
        assert (loaded.to_dict()["batches"], loaded.to_dict()["complete"]) == (total, all_finished)
        assert found(loaded) == ({CROSSING: (faulty, 0)} if faulty else {})
        assert loaded.passed() == (all_finished and not faulty)
        assert not faulty or loaded.worst().tensors()["labels"].equal(packed(0, CROSSING)["labels"])
