"""A loop or a trainer that did not come to its end never reads as passed, and no epoch is lost."""

import sys

import pytest

import seqviz
from seqviz import scanning
from tests.scanning.support import CROSSING, FACTS, batches, found
from tests.scanning.test_training import plain, tiny_model, transformers


def is_complete(folder):
    run = scanning.load(folder)
    assert run.to_dict()["complete"] or not (run.passed() or "No findings" in str(run))
    return run.to_dict()["complete"]


def test_a_watch_for_each_epoch_keeps_every_epoch(tmp_path):
    for faults in ({1: CROSSING}, {}, {}):
        for _ in seqviz.watch(batches(3, faults), FACTS, every=1, output=tmp_path):
            pass
    summary = scanning.load(tmp_path).to_dict()
    assert (summary["batches"], found(summary), summary["complete"]) == (9, {CROSSING: (1, 1)}, True)


@pytest.mark.parametrize("crash_at", [0, 1, 2, 3])
def test_a_loop_that_crashes_is_unfinished(tmp_path, crash_at):
    """At the observed step, at the last of an epoch, and in the second epoch."""
    model = tiny_model()
    watched = seqviz.watch(batches(2), model=model, every=1, output=tmp_path)
    with pytest.raises(ZeroDivisionError):
        for epoch in range(2):
            for number, batch in enumerate(watched):
                model(**batch)
                assert not is_complete(tmp_path)  # as a kill would leave it
                _ = 1 / (2 * epoch + number - crash_at)
    assert not is_complete(tmp_path) and not watched.run.passed()
    assert scanning.load(tmp_path).to_dict()["batches"] == crash_at + 1


def test_a_crash_before_the_forward_pass_ends_the_observation():
    with pytest.raises(ZeroDivisionError):
        for _ in seqviz.watch(batches(2), model=tiny_model()):
            _ = 1 / 0
    assert sys.getprofile() is None


def test_a_dataloader_that_fails_at_once_leaves_an_unfinished_run(tmp_path):
    with pytest.raises(ZeroDivisionError):
        list(seqviz.watch((1 / 0 for _ in range(1)), FACTS, output=tmp_path))
    assert not is_complete(tmp_path)


def test_a_with_block_tells_a_break_from_a_crash(tmp_path):
    for _ in seqviz.watch(batches(3), FACTS, output=tmp_path / "bare"):
        break
    assert not is_complete(tmp_path / "bare") and "with seqviz.watch" in str(scanning.load(tmp_path / "bare"))

    model = tiny_model()
    with seqviz.watch(batches(3), model=model, output=tmp_path / "break") as watched:
        iterator = iter(watched)
        model(**next(iterator))
    del iterator
    assert scanning.load(tmp_path / "break").passed() and "with seqviz.watch" not in str(watched.run)
    assert watched.run.to_dict()["mask_basis"] == {"measured": 1}

    with pytest.raises(ZeroDivisionError), seqviz.watch(batches(3), FACTS, output=tmp_path / "crash") as watched:
        _ = len(list(watched)) / 0
    assert not is_complete(tmp_path / "crash")


def test_a_model_that_the_loop_never_calls_makes_the_run_incomplete():
    watched = seqviz.watch(batches(2), model=tiny_model(), every=1)
    assert len(list(watched)) == 2 == watched.run.to_dict()["batches"]
    assert not watched.run.passed() and "not called on this batch's tokens" in str(watched.run)


class Crash(transformers.TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            raise MemoryError


def train(folder, steps, crash_at=None, resume=False, **options):
    callback = seqviz.ScanCallback(every=1, trace=False, **options)
    trainer = plain(folder, callback, {}, max_steps=steps, save_strategy="steps", save_steps=2)
    trainer.add_callback(Crash(crash_at))
    trainer.train(resume_from_checkpoint=resume)


@pytest.mark.parametrize("crash_at", [2, 3])
def test_a_resumed_run_that_crashes_is_unfinished_until_it_is_resumed_to_its_end(tmp_path, crash_at):
    train(tmp_path, 2)
    assert is_complete(tmp_path / "_seqviz")
    with pytest.raises(MemoryError):
        train(tmp_path, 4, crash_at, resume=True)
    assert not is_complete(tmp_path / "_seqviz")
    train(tmp_path, 4, resume=True)
    assert scanning.load(tmp_path / "_seqviz").passed()


def test_a_run_that_crashed_after_a_checkpoint_is_finished_by_its_resumption(tmp_path):
    with pytest.raises(MemoryError):
        train(tmp_path, 4, crash_at=3)
    assert not is_complete(tmp_path / "_seqviz")
    train(tmp_path, 4, resume=True)
    assert scanning.load(tmp_path / "_seqviz").passed()


def test_a_resumed_run_that_checks_nothing_is_not_passed_for_the_earlier_one(tmp_path):
    train(tmp_path, 2)
    train(tmp_path, 4, resume=True, context={"pad_token_id": "x"})
    assert not is_complete(tmp_path / "_seqviz")
