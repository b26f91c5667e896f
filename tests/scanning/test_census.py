"""Every sample, once: with torch's own samplers and dataloaders, healthy and with planted mistakes."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler

import seqviz
from seqviz import SeqvizError
from seqviz.scanning import load
from seqviz.scanning.census import log
from seqviz.scanning.census.hashing import SpanHasher
from tests.scanning.support import CROSSING, FACTS, command, packed
from tests.scanning.test_training import tiny_model, transformers

CONTEXT = {"model_type": "llama", "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SYSTEM_PROMPT = [1, *range(900, 920)]
CENSUS_RULES = {"ranks-read-same-data", "samples-repeat", "rows-dropped", "rows-truncated", "rows-changed"}


def dataset(size=61, seed=0):
    """More than half of each row is the system prompt that they all share."""
    random = np.random.default_rng(seed)
    return [[*SYSTEM_PROMPT, *random.integers(3, 900, random.integers(4, 16)).tolist(), 2] for _ in range(size)]


def collate(rows):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": ids.masked_fill(ids == 0, -100)}


def batched(rows, size=4):
    return [collate(rows[start : start + size]) for start in range(0, len(rows), size)]


def epochs(rows, rank, ranks, count=1, seed=0, drop_last=False):
    sampler = DistributedSampler(rows, ranks, rank, seed=seed)
    for epoch in range(count):
        sampler.set_epoch(epoch)
        yield from DataLoader(rows, 4, sampler=sampler, collate_fn=collate, drop_last=drop_last)


def scan(batches, **options):
    return seqviz.scan(batches, CONTEXT, progress=False, **options)


def found(run):
    findings = run.to_dict()["findings"]
    return {finding["rule"]: finding["severity"] for finding in findings if finding["rule"] in CENSUS_RULES}


def source_rows(run):
    return {name: value for name, value in run.to_dict()["samples"]["source"].items() if value}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 2), max_size=12))
def test_spans_have_equal_hashes_exactly_if_they_are_equal(ids):
    spans = [(start, stop) for stop in range(len(ids) + 1) for start in range(stop)]
    hashes = SpanHasher(np.array(ids, dtype=np.int64))(*np.array(spans, dtype=np.int64).reshape(-1, 2).T).tolist()
    contents = [tuple(ids[start:stop]) for start, stop in spans]
    assert len(set(hashes)) == len(set(contents)) == len(set(zip(hashes, contents, strict=True)))


def test_a_sample_counts_the_same_packed_or_padded():
    rows = dataset(6)
    positions = [position for row in rows[:4] for position in range(len(row))]
    flat = {"input_ids": [[token for row in rows[:4] for token in row]], "position_ids": [positions]}
    without_mask = {"input_ids": collate(rows[:2])["input_ids"]}
    samples = scan([collate(rows), flat, without_mask]).to_dict()["samples"]
    assert samples == {"counted": 12, "distinct": 6, "times": [[1, 2], [2, 2], [3, 2]], "source": None}


@pytest.mark.parametrize("has_source", [False, True])
@pytest.mark.parametrize(("count", "drop_last", "duplicates"), [(1, False, 0), (3, False, 25), (2, True, 0)])
def test_healthy_ranks_epochs_and_duplicates_are_no_fault(count, drop_last, duplicates, has_source):
    rows = dataset()
    rows += rows[:duplicates]
    loaders = [epochs(rows, rank, 2, count, drop_last=drop_last) for rank in range(2)]
    run = scan(loaders, per_rank=True, source=rows if has_source else None)
    assert set(found(run).values()) <= {"note"} and run.to_dict()["complete"]


def test_ranks_that_read_the_same_stream(tmp_path):
    rows = dataset(8)
    for source in (None, rows):
        run = scan([batched(rows, 2)] * 2, per_rank=True, source=source)
        assert found(run) == {"ranks-read-same-data": "error"} and not run.passed()
        assert "Over the whole run. Ranks 0 and 1 get the same samples at every step" in str(run)
    ignoring = scan([batched(rows, 2)] * 2, per_rank=True, ignore="ranks-read-same-data")
    assert not ignoring.is_faulty() and "which has findings over the whole run" in str(ignoring)
    doubled = [row for row in rows for _ in range(2)]
    assert found(scan([batched(doubled[rank::2], 2) for rank in range(2)], per_rank=True, source=doubled)) == {}


def test_neighbours_that_share_a_model_get_a_note_and_nodes_that_share_data_an_error():
    halves = [batched(dataset(16)[rank::2]) for rank in range(2)]
    assert found(scan([halves[rank // 2] for rank in range(4)], per_rank=True)) == {"ranks-read-same-data": "note"}
    assert found(scan([halves[rank % 2] for rank in range(4)], per_rank=True)) == {"ranks-read-same-data": "error"}


def test_ranks_that_shuffle_with_their_own_seeds_overlap():
    rows = dataset(160)
    for source, severity in ((None, "warning"), (rows, "error")):
        run = scan([epochs(rows, rank, 2, seed=rank) for rank in range(2)], per_rank=True, source=source)
        assert found(run)["ranks-read-same-data"] == severity


def test_workers_that_each_read_the_whole_stream():
    rows = dataset(40)
    twice = [batch for batch in batched(rows) for _ in range(2)]
    assert found(scan(twice)) == found(scan(twice, source=rows)) == {"samples-repeat": "warning"}
    assert found(scan(batched(rows) * 2)) == found(scan(batched(rows) * 2, source=rows)) == {}


def test_sampling_with_replacement_is_counted_exactly():
    rows = dataset()
    drawn = list(RandomSampler(rows, replacement=True, generator=torch.Generator().manual_seed(0)))
    run = scan(batched([rows[index] for index in drawn]), source=rows)
    assert found(run) == {"samples-repeat": "warning", "rows-dropped": "warning"}
    assert source_rows(run)["dropped_rows"] == sorted(set(range(len(rows))) - set(drawn))
    assert dict(run.to_dict()["samples"]["times"]) == Counter(Counter(drawn).values())


@pytest.mark.parametrize("ranks", [1, 2])
def test_dropped_truncated_and_changed_rows_are_named(ranks, tmp_path):
    rows = dataset(40)
    came = dict(enumerate(rows))
    for row in (3, 4, 5, 6, 7, 8, 9, 30):
        del came[row]
    came[11], came[12] = rows[11][:-3], rows[12][5:]
    came[20], came[21], came[22] = [*rows[20], 2], [1, *rows[21]], [*rows[22][:-3], 2]
    came[23] = [*rows[23][:2], 5, *rows[23][3:]]
    loaders = [batched(list(came.values())[rank::ranks]) for rank in range(ranks)]
    run = scan(loaders, per_rank=True, source=rows, output=tmp_path)
    assert found(run) == dict.fromkeys(["rows-dropped", "rows-truncated", "rows-changed"], "warning")
    assert source_rows(run) == {
        "rows": 40,
        "whole": 26,
        "truncated": 2,
        "changed": 4,
        "dropped": 8,
        "truncated_rows": [11, 12],
        "changed_rows": [20, 21, 22, 23],
        "dropped_rows": [3, 4, 5, 6, 7, 8, 9, 30],
    }
    assert load(tmp_path).to_dict() == run.to_dict()


def test_a_stream_that_is_cut_into_rows_loses_nothing():
    rows = dataset(32)
    ids, positions = np.concatenate(rows), np.concatenate([np.arange(len(row)) for row in rows])
    packs = []
    for start in range(0, len(ids), 100):
        in_pack = positions[start : start + 100]
        packs.append(
            {
                "input_ids": ids[None, start : start + 100],
                "position_ids": np.minimum(in_pack, range(len(in_pack)))[None],
            }
        )
    run = scan(packs, source=rows)
    assert found(run) == {} and source_rows(run)["split"] == np.count_nonzero(positions[::100])


def test_a_limit_drops_nothing_and_another_dataset_is_not_compared():
    rows = dataset(40)
    run = scan(batched(rows), source=rows, limit=3)
    assert found(run) == {} and source_rows(run) == {"rows": 40, "whole": 12, "not_reached": 28}
    run = scan(batched(rows), source=np.random.default_rng(0).integers(3, 900, (40, 20)))
    assert found(run) == {} and not run.passed() and "The source was not compared" in str(run)


def test_the_source_may_be_a_dataset_or_a_file(tmp_path, capsys):
    datasets = pytest.importorskip("datasets")
    rows = dataset(12)
    table = datasets.Dataset.from_dict({"input_ids": rows})
    table.to_parquet(tmp_path / "source.parquet")
    table.select(range(2, 12)).to_parquet(tmp_path / "filtered.parquet")
    packed = [{"input_ids": rows[n] + rows[n + 1], "seq_lengths": [len(rows[n]), len(rows[n + 1])]} for n in (0, 2)]
    for source in (table, datasets.DatasetDict(train=table), tmp_path / "source.parquet", table.to_pandas()):
        assert source_rows(scan(batched(rows[2:]), source=source))["dropped_rows"] == [0, 1]
    assert source_rows(scan(batched(rows[:3]), source=packed))["dropped_rows"] == [1]
    _, output, _ = command(capsys, "scan", tmp_path / "filtered.parquet", "--source", tmp_path / "source.parquet")
    assert "Of the source's 12 rows: 10 whole, 2 dropped." in output


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([{"text": "a"}], "tokenized"),
        (["abc"], "tokenized"),
        ([], "no rows"),
        (iter([[1]]), "only once"),
        (3, "no rows"),
    ],
)
def test_a_bad_source_is_refused_before_any_batch_is_read(source, message):
    loader = iter(batched(dataset(4)))
    with pytest.raises(SeqvizError, match=f"source: .*{message}"):
        scan(loader, source=source)
    assert len(list(loader)) == 1


@pytest.mark.parametrize("restores_position", [True, False])
def test_a_resume_that_starts_the_data_again(restores_position, tmp_path):
    loader = batched(dataset(80))
    with pytest.raises(MemoryError):
        for step, _ in enumerate(seqviz.watch(loader, CONTEXT, every=1, output=tmp_path)):
            if step == 8:  # three steps after the checkpoint
                raise MemoryError
    rest = loader[5:] if restores_position else loader[:15]
    list(seqviz.watch(rest, CONTEXT, every=1, output=tmp_path, first_step=5))
    run = load(tmp_path)
    assert run.to_dict()["complete"] and run.to_dict()["samples"]["counted"] == 80
    assert found(run) == ({} if restores_position else {"samples-repeat": "error"})


def resumed(before, after, step, folder):
    list(seqviz.watch(before[:step], CONTEXT, output=folder))
    list(seqviz.watch(after[step:], CONTEXT, output=folder, first_step=step))
    return found(load(folder))


@pytest.mark.parametrize("step", [10, 30])
def test_a_resume_that_shuffles_its_epoch_anew(step, tmp_path):
    before, after = (list(epochs(dataset(80), 0, 1, count=2, seed=seed)) for seed in (0, 5))
    assert resumed(before, after, step, tmp_path) == {"samples-repeat": "error"}


@pytest.mark.parametrize("step", [10, 19, 20, 30, 41])
@pytest.mark.parametrize("duplicates", [0, 30])
def test_a_sound_resume_in_any_epoch(step, duplicates, tmp_path):
    rows = dataset(83 - duplicates) + dataset(duplicates)
    loader = list(epochs(rows, 0, 1, count=3, drop_last=True))
    assert resumed(loader, loader, step, tmp_path) == {}


def test_two_scans_of_the_same_data_do_not_repeat_each_other():
    loader = batched(dataset(40))
    both = seqviz.scanning.merge(scan(loader), scan(loader))
    assert found(both) == {} and both.to_dict()["samples"]["times"] == [[1, 80]]


def test_a_saved_log_is_private_and_a_run_without_it_does_not_pass(tmp_path):
    scan(batched(dataset(40)), output=tmp_path)
    (table,) = tmp_path.glob("*.hashes")
    assert (table.stat().st_size, table.stat().st_mode & 0o777) == (16 * 40, 0o600) and load(tmp_path).passed()
    table.write_bytes(table.read_bytes()[:-1])
    assert not load(tmp_path).passed() and "missing or cut short" in str(load(tmp_path))


def test_past_its_limit_the_log_stops_and_says_so(monkeypatch):
    monkeypatch.setattr(log, "MOST_SAMPLES", 10)
    rows = dataset(40)
    run = scan(batched(rows), source=rows)
    assert found(run) == {} and run.to_dict()["samples"]["counted"] == 12
    assert "Samples were counted only before step 3" in str(run)


@pytest.mark.parametrize("ignore_data_skip", [False, True])
def test_a_trainer_that_is_resumed_without_skipping_its_data(ignore_data_skip, tmp_path):
    def train(max_steps, checkpoint=None):
        options = {"max_steps": max_steps, "save_strategy": "steps", "save_steps": 6, "use_cpu": True}
        arguments = transformers.TrainingArguments(
            tmp_path, per_device_train_batch_size=1, ignore_data_skip=ignore_data_skip, report_to=[], **options
        )
        callback = seqviz.ScanCallback(FACTS, every=1, trace=False, ignore=CROSSING)
        trainer = transformers.Trainer(
            tiny_model(), arguments, lambda seeds: packed(seeds[0], CROSSING), list(range(40)), callbacks=[callback]
        )
        trainer.train(checkpoint)

    train(6)
    train(10, str(tmp_path / "checkpoint-6"))
    run = load(tmp_path / "_seqviz")
    assert found(run) == ({"samples-repeat": "error"} if ignore_data_skip else {})
    assert run.to_dict()["ignored"] == {CROSSING: 10}
