"""A real Trainer trains on the same samples, to the same weights, whether or not it was scanned first."""

import itertools
import multiprocessing
import os
import queue
import random
import socket
import sys
import threading
import time

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, RandomSampler

import seqviz
from seqviz.scanning import trainers
from tests.scanning.support import CROSSING, FACTS, found, packed
from tests.scanning.test_processes import torchrun
from tests.scanning.test_training import settings, tiny_model

transformers, datasets = map(pytest.importorskip, ("transformers", "datasets"))
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse more kinds of data.")


class Stream(IterableDataset):
    """A sample is a seed, which the collator makes a batch of."""

    def __init__(self, seeds):
        self.seeds = seeds

    def __iter__(self):
        return ({"seed": int(seed)} for seed in (self.seeds() if callable(self.seeds) else self.seeds))


class Cursor:
    """Gives the next sample, whichever is asked for, and counts in a shared tensor."""

    def __init__(self):
        self.count = torch.zeros(()).share_memory_()

    def __len__(self):
        return 6

    def __getitem__(self, index):
        self.count += 1
        return {"seed": int(self.count)}


class NoisyCollator:
    def __init__(self):
        self.generator = random.Random(0)

    def __call__(self, samples):
        return packed(samples[0]["seed"] + self.generator.randrange(1000) + random.randrange(1000))


class RecordingTrainer(transformers.Trainer):
    def training_step(self, model, inputs, *more):
        self.seen.append(inputs["input_ids"].tolist())
        return super().training_step(model, inputs, *more)


class KeptLoaderTrainer(RecordingTrainer):
    """Keeps one dataloader, whose sampler has a generator of its own."""

    loader = None

    def get_train_dataloader(self):
        if self.loader is None:
            sampler = RandomSampler(self.train_dataset, generator=torch.Generator().manual_seed(1))
            workers = {"num_workers": 1, "persistent_workers": True}
            loader = DataLoader(self.train_dataset, sampler=sampler, collate_fn=self.data_collator, **workers)
            self.loader = self.accelerator.prepare(loader)
        return self.loader


def collate(samples):
    return packed(samples[0]["seed"], CROSSING if samples[0]["seed"] == 3 else None)


def trainer_of(folder, dataset, collator=collate, kind=RecordingTrainer, **more):
    options = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "remove_unused_columns": False}
    arguments = transformers.TrainingArguments(**settings(folder, **options | more))
    trainer = kind(tiny_model(), arguments, data_collator=collator, train_dataset=dataset)
    trainer.seen = []
    return trainer


def trained(trainer):
    trainer.train()
    return trainer.seen, [parameter.tolist() for parameter in trainer.model.parameters()]


def seeds_file(folder):
    """Its lines are long, so that reading moves the file's offset and not only its buffer."""
    (folder / "seeds.txt").write_text("".join(f"{seed:<4000}\n" for seed in range(20)))
    return (folder / "seeds.txt").open()


GLOBAL_STREAM = None


def from_global():
    global GLOBAL_STREAM
    GLOBAL_STREAM = (seed for seed in range(20))
    return Stream(lambda: GLOBAL_STREAM)


def hugging_face_stream():
    return datasets.Dataset.from_list(SAMPLES).to_iterable_dataset(2).shuffle(seed=0, buffer_size=4)


SAMPLES = [{"seed": seed} for seed in range(6)]
TRAINERS = {
    "a generator": lambda folder: trainer_of(folder, Stream(seed for seed in range(20))),
    "an endless iterator": lambda folder: trainer_of(folder, Stream(itertools.count())),
    "a generator in a global": lambda folder: trainer_of(folder, from_global()),
    "an open file": lambda folder: trainer_of(folder, Stream(seeds_file(folder))),
    "a stateful dataset": lambda folder: trainer_of(folder, Cursor()),
    "a stateful collator": lambda folder: trainer_of(folder, SAMPLES, NoisyCollator()),
    "a shuffled Hugging Face stream": lambda folder: trainer_of(folder, hugging_face_stream()),
    "a kept dataloader": lambda folder: trainer_of(folder, SAMPLES, NoisyCollator(), KeptLoaderTrainer),
    "persistent workers": lambda folder: trainer_of(
        folder, SAMPLES, NoisyCollator(), dataloader_num_workers=1, dataloader_persistent_workers=True
    ),
}


@pytest.mark.parametrize("name", TRAINERS)
def test_training_is_the_same_after_a_scan(tmp_path, name):
    wanted = trained(TRAINERS[name](tmp_path))
    trainer = TRAINERS[name](tmp_path)
    summary = seqviz.scan(trainer, FACTS).to_dict()
    assert summary["batches"] >= 6 and not summary["unreadable"], summary
    assert trained(trainer) == wanted and len(wanted[0]) == 8


def test_persistent_workers_and_accelerate_are_left_as_they_were(tmp_path):
    trainer = TRAINERS["persistent workers"](tmp_path)
    children = multiprocessing.active_children()
    assert seqviz.scan(trainer, FACTS).to_dict()["batches"] == 6
    assert set(multiprocessing.active_children()) <= set(children)
    assert not trainer.accelerator._dataloaders


@pytest.mark.parametrize("name", ["a generator", "an open file", "a stateful collator", "a kept dataloader"])
def test_the_scan_sees_the_batches_that_training_does(tmp_path, name):
    trainer = TRAINERS[name](tmp_path)
    with trainers.trainer_source(trainer, 5) as source:
        scanned = [batch["input_ids"].tolist() for _, (_, batch) in source.stretches[0]]
    assert scanned == trained(trainer)[0][:5]


@pytest.mark.parametrize(("limit", "batches"), [(None, 8), (5, 5), (100, 8)])
def test_an_endless_stream_ends_at_max_steps(tmp_path, limit, batches):
    run = seqviz.scan(trainer_of(tmp_path, Stream(itertools.count())), FACTS, limit=limit)
    summary = run.to_dict()
    assert (summary["batches"], summary["complete"], found(run)) == (batches, True, {CROSSING: (1, 3)})
    assert ("max_steps" in str(run)) == (batches == 8)


def test_a_stream_that_fails_does_not_pass(tmp_path):
    run = seqviz.scan(trainer_of(tmp_path, Stream([0, 1, 2, "oops"])), FACTS)
    assert not run.passed() and not run.to_dict()["complete"] and "oops" in str(run)


def from_thread(folder):
    waiting = queue.Queue(2)
    threading.Thread(target=lambda: [waiting.put(seed) for seed in range(10)], daemon=True).start()
    return Stream(lambda: (waiting.get() for _ in range(10)))


def from_process_queue(folder):
    waiting = multiprocessing.Queue()
    for seed in range(10):
        waiting.put(seed)
    return Stream(lambda: (waiting.get() for _ in range(10)))


def from_shared_counter(folder):
    counter = multiprocessing.Value("i", 0)

    def seeds():
        while True:
            counter.value += 1
            yield counter.value - 1

    return Stream(seeds)


def from_pipe(folder):
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write("\n".join(map(str, range(10))).encode())
    return Stream(open(reading, "rb"))


def from_named_pipe(folder):
    os.mkfifo(folder / "pipe")
    threading.Thread(target=(folder / "pipe").write_text, args=["0 1 2 3 4 5 6 7 8 9"], daemon=True).start()
    return Stream(lambda: (folder / "pipe").read_text().split())


def from_server(folder):
    server = socket.create_server(("127.0.0.1", 0))
    address = server.getsockname()

    def serve_once():
        with server, server.accept()[0] as client:
            client.sendall(bytes(range(10)))

    def seeds():
        with socket.create_connection(address) as connection:
            return connection.recv(10)

    threading.Thread(target=serve_once, daemon=True).start()
    return Stream(seeds)


def from_cursor_file(folder):
    (cursor := folder / "cursor").write_text("0")

    def seeds():
        while True:
            seed = int(cursor.read_text())
            cursor.write_text(str(seed + 1))
            yield seed

    return Stream(seeds)


@pytest.mark.parametrize(
    ("stream", "workers", "reason"),
    [
        (from_thread, 0, "is fed by another thread"),
        (from_process_queue, 0, "is fed by another"),
        (from_shared_counter, 0, "keeps state in shared memory"),
        (from_pipe, 0, "comes through a pipe"),
        (from_pipe, 1, "comes through a pipe"),
        (from_named_pipe, 0, "comes through the pipe"),
        (from_server, 0, "comes from a server"),
        (from_cursor_file, 0, "changes the file"),
        (from_cursor_file, 1, "changes the file"),
    ],
)
def test_data_that_cannot_be_copied_is_refused_and_nothing_is_consumed(tmp_path, stream, workers, reason):
    trainer = trainer_of(tmp_path, stream(tmp_path), dataloader_num_workers=workers)
    with pytest.raises(seqviz.SeqvizError, match=f"because its data {reason}.*ScanCallback"):
        seqviz.scan(trainer, FACTS)
    assert [sample["seed"] for sample in itertools.islice(trainer.train_dataset, 10)] == list(range(10))


@pytest.mark.parametrize(("seeds", "reason"), [(lambda: time.sleep(60), "no batch"), (lambda: os._exit(1), "crashed")])
def test_a_copy_that_hangs_or_dies_is_reported(tmp_path, monkeypatch, seeds, reason):
    monkeypatch.setattr(trainers, "STALL_SECONDS", 0.5 if reason == "no batch" else 60)
    with pytest.raises(seqviz.SeqvizError, match=reason):
        seqviz.scan(trainer_of(tmp_path, Stream(seeds)), FACTS)


def test_a_system_without_forks_is_refused(tmp_path, monkeypatch):
    trainer = trainer_of(tmp_path, SAMPLES)
    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["spawn"])
    with pytest.raises(seqviz.SeqvizError, match="ScanCallback"):
        seqviz.scan(trainer, FACTS)


TWO_RANKS = """
import sys, torch
from tests.scanning.test_trainer_untouched import *

def collate_evenly(samples):
    return packed(samples[0]["seed"], lengths=[6, 7])

for dataset in (lambda: Stream(itertools.count()), lambda: [{"seed": seed} for seed in range(30)]):
    wanted = trained(trainer_of(sys.argv[1], dataset(), collate_evenly, ddp_backend="gloo"))
    trainer = trainer_of(sys.argv[1], dataset(), collate_evenly, ddp_backend="gloo")
    with trainers.trainer_source(trainer, None) as source:
        assert [batch["input_ids"].tolist() for _, (_, batch) in source.stretches[0]] == wanted[0]
    assert seqviz.scan(trainer, FACTS).to_dict()["batches"] == 8
    assert trained(trainer) == wanted
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_each_of_two_ranks_scans_its_own_batches_and_trains_the_same(tmp_path):
    (script := tmp_path / "train.py").write_text(TWO_RANKS)
    done = torchrun(script, tmp_path)
    assert done.returncode == 0, done.stderr
