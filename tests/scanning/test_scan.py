import gc
import json
import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import seqviz
from seqviz import scanning
from seqviz.scanning.series import BINS, Series
from tests.scanning.support import CROSSING, DOUBLE_BOS, FACTS, batches, command, found, lengths_of, packed
from tests.support import DEVICES

FAULTS = {3: CROSSING, 5: DOUBLE_BOS, 7: CROSSING, 8: CROSSING}


@pytest.fixture(scope="module")
def run():
    return seqviz.scan(batches(12, FAULTS), FACTS)


def test_each_fault_is_counted_with_its_first_batch(run):
    summary, lengths = run.to_dict(), [n for seed in range(12) for n in lengths_of(seed)]
    assert found(run) == {CROSSING: (3, 3), DOUBLE_BOS: (1, 5)}
    assert (summary["batches"], summary["tokens"], summary["documents"]) == (12, sum(lengths), 36)
    assert summary["loss_share"] == (sum(lengths) - 2 * 36 + 3) / sum(lengths)
    assert summary["attention_pairs"] == sum(n * (n + 1) // 2 for n in lengths)
    assert (summary["lengths"]["min"], summary["lengths"]["max"]) == (min(lengths), max(lengths))
    assert json.loads(json.dumps(summary)) == summary
    assert "In 3 of 12 batches, first in batch 3." in str(run) and not run.passed()


@pytest.mark.parametrize("device", DEVICES)
def test_padding_lowers_the_fill_and_is_no_token(device):
    ids = torch.tensor([[1, 5, 6, 2], [1, 7, 2, 0], [1, 2, 0, 0]], device=device)
    batch = {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": ids.where(ids > 0, -100)}
    summary = seqviz.scan([batch] * 2, FACTS).to_dict()
    assert (summary["tokens"], summary["fill"], summary["loss_share"]) == (18, 9 / 12, 6 / 9)
    assert seqviz.scan([batch], FACTS | {"max_num_tokens": 18}).to_dict()["fill"] == 0.5


def test_the_worst_batch_is_kept_whole_though_the_loader_reuses_its_tensors():
    def reusing():
        batch = packed(0, lengths=[8, 8, 8])
        for step in range(8):
            batch["labels"][0, [8, 16]] = torch.tensor([1, 1 if step == 5 else -100])
            yield batch

    run = seqviz.scan(reusing(), FACTS)
    (finding,) = [each for each in run.to_dict()["findings"] if each["rule"] == CROSSING]
    assert [each["batch"] for each in finding["examples"]] == [0, 1, 5] and finding["worst"]["batch"] == 5
    assert next(each.tokens for each in seqviz.check(run.worst()) if each.rule == CROSSING) == (8, 16)


def test_the_verdict_says_what_did_not_run():
    run = seqviz.scan([each | {"extra": each["input_ids"] * 0} for each in batches(3, {1: DOUBLE_BOS})])
    summary = run.to_dict()
    assert {"rule": DOUBLE_BOS, "needs": ["bos_token_id"], "batches": 1, "blocks": False} in summary["not_run"]
    assert DOUBLE_BOS not in summary["ran"] and summary["unread"] == ["extra"]
    assert all(part in str(run) for part in ("not run in 3 batches", "not read: extra", "assumed in 3 batches"))
    blind = seqviz.scan([{"position_ids": torch.arange(5)[None]}])
    assert "token ids were not found in 1 batch" in str(blind) and not blind.passed()


def test_a_batch_that_cannot_be_read_is_counted_and_named():
    run = seqviz.scan([packed(0), 7, {"input_ids": [[1.5, 2]]}, packed(3, CROSSING)], FACTS)
    summary = run.to_dict()
    assert (summary["batches"], summary["unreadable"], found(run)) == (4, 2, {CROSSING: (1, 3)})
    assert [each["batch"] for each in summary["unreadable_batches"]] == [1, 2]
    assert "2 batches could not be read" in str(run) and "1.5 is no whole number" in str(run)


def test_a_dataloader_goes_on_after_its_collator_fails():
    def collate(seeds):
        return packed(seeds[0], CROSSING if seeds[0] == 3 else None) if seeds[0] not in (1, 4) else 1 / 0

    summary = seqviz.scan(DataLoader(range(5), collate_fn=collate), FACTS).to_dict()
    assert (summary["complete"], summary["unreadable"], found(summary)) == (True, 2, {CROSSING: (1, 3)})
    assert "ZeroDivisionError" in summary["unreadable_batches"][0]["problem"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_an_interrupted_scan_keeps_what_it_had(error, tmp_path):
    def failing():
        yield from batches(5, FAULTS)
        raise error

    run = seqviz.scan(failing(), FACTS, output=tmp_path)
    assert found(run) == {CROSSING: (1, 3)} and str(run).startswith("generator: Unfinished")
    assert scanning.load(tmp_path).to_dict() == run.to_dict() and not run.to_dict()["complete"]


def test_a_limit_takes_no_batch_beyond_it():
    stream, steps = iter(batches(9)), []
    run = seqviz.scan(stream, FACTS, limit=4, progress=lambda done, total: steps.append((done, total)))
    assert len(list(stream)) == 5 and steps == [(n, 4) for n in (1, 2, 3, 4)]
    assert run.passed() and "Only the first 4" in str(run)


def test_the_random_state_is_as_it_was():
    def states():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            torch.get_rng_state().tolist(),
        )

    before = states()
    seqviz.scan(
        DataLoader(range(3), shuffle=True, collate_fn=lambda _: packed(random.randrange(9) + np.random.randint(9)))
    )
    assert states() == before


@pytest.mark.parametrize(
    ("thing", "options", "message"),
    [
        ([], {}, "no batches"),
        (5, {}, "cannot be scanned"),
        (batches(1), {"limit": 0}, "limit"),
        (batches(1), {"workers": 2}, "Only a path or a dataset"),
        (batches(1), {"context": {"pad_token_id": "x"}}, "pad_token_id"),
    ],
)
def test_bad_arguments_are_refused(thing, options, message):
    with pytest.raises(seqviz.SeqvizError, match=message):
        seqviz.scan(thing, **options)


def test_nothing_is_kept_for_each_batch_but_16_bytes_for_each_sample():
    """The series has a fixed number of bins, which another test covers."""

    def sizes(count):
        run = seqviz.scan((packed(seed % 7, CROSSING) if seed % 4 == 0 else None for seed in range(count)), FACTS)
        gc.collect()
        return len(pickle.dumps(replace(run.tally, series=None))) - 16 * run.to_dict()["documents"], len(
            gc.get_objects()
        )

    _, (kept, objects), (more_kept, more_objects) = sizes(2), sizes(110), sizes(330)
    assert more_kept < 1.05 * kept and more_objects < objects + 50


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 2), st.integers(1, 99), st.integers(0, 3)), min_size=1))
def test_a_series_adds_up_however_it_is_divided(entries):
    whole, parts, merged = Series(), [Series() for _ in range(4)], Series()
    for step, rank, value, part in entries:
        for series in (whole, parts[part]):
            series.add(step, rank, {"x": value})
    for part in reversed(parts):
        merged.absorb(part)
    steps, _, values, _ = np.array(entries).T
    assert merged == whole and (whole.width == 1 or steps.max() >= whole.width * BINS / 2)
    assert (whole.by_step("x") == np.bincount(steps // whole.width, values, BINS)).all()


def test_runs_merge_in_any_order(run):
    runs = [run, seqviz.scan([packed(1, CROSSING), 5]), seqviz.scan(tuple(batches(6, {2: DOUBLE_BOS})), FACTS)]
    before = [each.to_dict() for each in runs]
    a, b, c = runs
    orders = [scanning.merge(a, b, c), scanning.merge(c, scanning.merge(b, a)), scanning.merge([b, c, a])]
    assert orders[0].to_dict() == orders[1].to_dict() == orders[2].to_dict()
    assert found(orders[0]) == {CROSSING: (4, 0), DOUBLE_BOS: (2, 2)}
    assert [each.to_dict() for each in runs] == before


def test_a_saved_run_opens_whole(run, tmp_path):
    run.save(tmp_path)
    loaded = scanning.load(tmp_path)
    assert loaded.to_dict() == run.to_dict()
    assert loaded.worst(DOUBLE_BOS).tensors()["input_ids"].equal(packed(5, DOUBLE_BOS)["input_ids"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: text.replace('"seqviz_run":2', '"seqviz_run":3'), "Upgrade"),
        (lambda text: text.replace('"scale":0', '"scale":-1'), "damaged"),
        (lambda text: text.replace('"id":"', '"id":"../'), "damaged"),
    ],
)
def test_a_damaged_part_is_named(run, tmp_path, change, message):
    run.save(tmp_path)
    (part,) = tmp_path.glob("*.json")
    part.write_text(change(part.read_text()))
    with pytest.raises(seqviz.SeqvizError, match=f"{part.name}: .*{message}"):
        scanning.load(tmp_path)


def test_the_command_exits_as_check_does(capsys, tmp_path):
    (dumps := tmp_path / "dumps").mkdir()
    for step in (1, 2, 10):
        seqviz.save(packed(step), dumps / f"step-{step}.safetensors", FACTS)
    assert command(capsys, "scan", dumps)[0] == 0
    (dumps / "step-3.pt").write_bytes(b"PK\x03\x04 cut short")
    code, out, _ = command(capsys, "scan", dumps)
    assert code == 2 and "batch 2 (step-3.pt)" in out
    torch.save(packed(9, CROSSING), dumps / "step-9.pt")
    code, out, _ = command(capsys, "scan", dumps, "--json", "-o", tmp_path / "run")
    assert (code, found(json.loads(out))) == (1, {CROSSING: (1, 3)})
    assert command(capsys, "scan", tmp_path / "run", "--json")[:2] == (1, out)
    assert "in its folder" in command(capsys, "scan", dumps, "-o", dumps / "run")[2]
    assert command(capsys, "scan", tmp_path / "nothing")[0] == 2
