"""A Trainer's batches, read without using them up.

Reading a dataloader changes it: a generator advances, a sampler or a collator draws from its own random generator,
and accelerate counts an epoch. So the dataloader is built and read in a forked copy of this process, which sends the
batches back. Whatever the reading changes is thrown away with that copy.
"""

import multiprocessing
import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any

from seqviz.core.errors import SeqvizError
from seqviz.scanning import isolation
from seqviz.scanning.processes import follow_parent
from seqviz.scanning.scanner import problem_of
from seqviz.scanning.sources import BatchSource, Named, SourceFailedError, Stretch, iterated, limit_notes, size_of

STALL_SECONDS = 600  # without a batch, after which the fork is taken to wait for something that only its parent has
_EXIT_SECONDS = 2

_Reader = Callable[[Any], Iterable[Any]]


@dataclass(frozen=True)
class _Ready:
    """The fork's first message."""

    size: int | None  # the batches of one epoch, if the dataloader knows


@dataclass(frozen=True)
class _End:
    """The fork's last message."""

    is_complete: bool


@dataclass(frozen=True)
class _Refusal:
    """The fork's last message, if it cannot read the data safely."""

    reason: str


@contextmanager
def trainer_source(trainer: Any, limit: int | None, read: _Reader | None = None) -> Iterator[BatchSource]:
    """The batches of a Trainer's first epoch, as far as training would read them.

    Args:
        trainer: A Trainer of transformers or TRL. It is left as it was.
        limit: The most batches to read.
        read: Is given the dataloader in the fork, and yields what to send in place of its batches.

    Raises:
        SeqvizError: The batches cannot be read without changing what training would see. Nothing was consumed.
    """
    if "fork" not in multiprocessing.get_all_start_methods():
        raise _refusal("can only be copied by a fork, which this system does not have")
    trained = _batches_until_max_steps(trainer)
    stop = min(filter(None, (limit, trained)), default=None)

    # These are listed first, so that the pipes between the two processes are not among them.
    descriptors = isolation.open_descriptors()
    receiver, sender = multiprocessing.Pipe(duplex=False)
    messages = _messages(trainer, stop, read or _without_devices_or_ranks)  # a generator, which only the fork runs
    fork = multiprocessing.get_context("fork").Process(
        target=_serve, args=(messages, sender, [*descriptors, receiver.fileno()], random.getstate())
    )
    fork.start()
    sender.close()
    try:
        ready = _receive(receiver)
        if isinstance(ready, SeqvizError):
            raise ready
        notes = limit_notes(stop, ready.size)
        if notes and stop == trained:
            notes = [f"Training ends at `max_steps`, after {trained:,} batches, and so did the scan."]
        total = min(filter(None, (stop, ready.size)), default=None)
        stretch = Stretch(partial(_received_batches, receiver, getattr(trainer.args, "device", None)), stop)
        yield BatchSource(type(trainer).__name__, [stretch], total, notes, divisible=False, is_cut_short=bool(notes))
    finally:
        # The fork's next message now fails, which lets it shut its dataloader's workers down.
        receiver.close()
        fork.join(_EXIT_SECONDS)
        fork.kill()
        fork.join()


def _batches_until_max_steps(trainer: Any) -> int | None:
    max_steps = getattr(trainer.args, "max_steps", -1)
    return max_steps * getattr(trainer.args, "gradient_accumulation_steps", 1) if max_steps > 0 else None


def _refusal(reason: str) -> SeqvizError:
    return SeqvizError(
        f"This trainer cannot be scanned without changing what it trains on, because its data {reason}. "
        "Check the batches during training instead: `trainer.add_callback(seqviz.ScanCallback())`."
    )


def _receive(receiver: Connection) -> Any:
    """The fork's next message. A refusal is raised."""
    try:
        if not receiver.poll(STALL_SECONDS):
            raise _refusal(f"gave no batch for {STALL_SECONDS} seconds in a copy of this process")
        message = pickle.loads(receiver.recv_bytes())
    except (EOFError, OSError):
        raise _refusal("crashed the copy of this process that was reading it") from None
    if isinstance(message, _Refusal):
        raise _refusal(message.reason)
    return message


def _received_batches(receiver: Connection, device: Any, start: int, stop: int | None) -> Iterator[Named]:
    while not isinstance(message := _receive(receiver), _End):
        if device is not None and device.type != "cpu":
            from accelerate.utils import send_to_device

            message = send_to_device(message, device)
        yield "", message
    if not message.is_complete:
        raise SourceFailedError


# Everything below runs in the fork.


def _serve(messages: Iterator[Any], sender: Connection, descriptors: list[int], random_state: Any) -> None:
    import torch

    isolation.detach_descriptors(descriptors)
    isolation.refuse_outside_effects()
    follow_parent()
    # Python seeds `random` anew in a fork, and torch would wait for the threads of its pool, which were not copied.
    random.setstate(random_state)
    torch.set_num_threads(1)
    with suppress(BrokenPipeError):
        for message in messages:
            sender.send_bytes(_pickled(message))


def _messages(trainer: Any, stop: int | None, read: _Reader) -> Iterator[Any]:
    try:
        # The trainer and its model lead to loggers and trackers, whose threads have no part in the data.
        not_data = [trainer, trainer.model, getattr(trainer, "accelerator", None)]
        parts = [getattr(trainer, name, None) for name in ("train_dataset", "data_collator")]
        isolation.detach_objects(parts, not_data)
        loader = trainer.get_train_dataloader()
        # A subclass may build its dataloader from other parts.
        isolation.detach_objects([loader], [*not_data, *parts])
        size = size_of(loader)
        yield _Ready(size)
        for _, batch in iterated(read(loader), size, 0, stop):
            if isinstance(batch, isolation.NotIsolatedError) or isolation.is_detached_read(batch):
                raise batch
            yield SeqvizError(problem_of(batch)) if isinstance(batch, Exception) else batch
        yield _End(is_complete=True)
    except SourceFailedError:
        yield _End(is_complete=False)
    except isolation.NotIsolatedError as error:
        # A dataloader's worker puts its traceback before the reason.
        yield _Refusal(problem_of(error).rpartition("NotIsolatedError: ")[2])
    except Exception as error:  # the user's own code
        if isolation.is_detached_read(error):
            yield _Refusal("comes through a pipe, a socket or a file that is already open")
        else:
            yield SeqvizError(f"The trainer's dataloader failed: {problem_of(error)}")
            yield _End(is_complete=False)


def _without_devices_or_ranks(loader: Any) -> Iterable[Any]:
    """The dataloader's batches on the CPU. A fork can neither use a GPU nor talk to the other ranks."""
    import torch

    base = getattr(loader, "base_dataloader", loader)
    if hasattr(base, "pin_memory"):
        base.pin_memory = False
    if base is loader:
        return loader

    # accelerate has prepared it, either as a shard that each rank reads for itself, or to be dispatched by rank 0.
    if "rng_types" in vars(loader):
        loader.device, loader.rng_types = None, None
        return loader
    state = loader.state
    if state.num_processes == 1:
        state.device = torch.device("cpu")
        return loader
    loader.set_epoch(0)
    if loader.split_batches:
        return base
    return islice(base, state.process_index, None, state.num_processes)


def _pickled(message: Any) -> bytes:
    try:
        return pickle.dumps(message)
    except Exception as error:  # a batch may hold any object
        problem = f"it cannot be sent between processes ({problem_of(error)}). Use `seqviz.ScanCallback` for it."
        return pickle.dumps(SeqvizError(problem))
