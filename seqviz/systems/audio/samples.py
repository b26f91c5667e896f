"""What the collator is given, and the order in which preference groups enter a batch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from seqviz.core.arguments import integers
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints, ints

Array = Tensor | NDArray[Any] | Sequence[Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class Waveform:
    """One audio-in clip: mono `audio`, or only its `length` in samples."""

    sample_rate: int
    audio: Array | None = None
    length: int | None = None
    cuts: Array | None = None  # voice-activity ranges [start, end], in samples

    def __post_init__(self) -> None:
        if self.audio is not None:
            shape = tuple(self.audio.shape if isinstance(self.audio, Tensor) else np.shape(self.audio))
            if len(shape) != 1:
                raise SeqvizError(f"A waveform has shape {list(shape)}. Give one channel, as a flat array.")
            if self.length not in (None, shape[0]):
                raise SeqvizError(f"A waveform has {shape[0]:,} samples, not {self.length}. Leave `length` out.")
        elif not isinstance(self.length, Integral) or not 0 <= self.length < 2**62:
            raise SeqvizError("A waveform has no samples to count. Give `audio`, or a whole `length` from 0.")

    def __len__(self) -> int:
        return int(self.length or 0) if self.audio is None else len(self.audio)


@dataclass(frozen=True, eq=False)
class AudioSample:
    """Text with one placeholder for each clip. Tensors may be on any device."""

    input_ids: Array
    label_ids: Array | None = None
    waveforms: Sequence[Waveform] = ()  # one for each audio-in placeholder
    codes: Sequence[Array] = ()  # [K, T] for each placeholder of either kind
    code_labels: Sequence[Array] = ()
    reward: float | None = None
    group_id: int | None = None


@dataclass(frozen=True, eq=False)
class AudioGroup:
    """Answers to one prompt. DPO needs a score for each."""

    samples: Sequence[AudioSample]
    scores: Array = ()


class Entry(NamedTuple):
    """A sample on its way into a batch."""

    sample: AudioSample
    place: str  # its path, for messages
    role: str = ""
    repeat: int = 1


def plain_entries(samples: Sequence[AudioSample]) -> list[Entry]:
    return [Entry(sample, f"samples[{number}]") for number, sample in enumerate(samples)]


def dpo_entries(groups: Sequence[AudioGroup]) -> list[Entry]:
    """Every group's chosen sample, then every group's rejected one. The earliest wins a tie."""
    chosen: list[Entry] = []
    rejected: list[Entry] = []
    for number, group in enumerate(groups):
        scores = [float(score) for score in group.scores]
        if not 0 < len(scores) == len(group.samples) or not all(map(math.isfinite, scores)):
            raise SeqvizError(
                f"groups[{number}].scores: DPO needs a finite score for each of the group's {len(group.samples)} "
                "samples. Give at least one sample, and a score each.",
                code="scores",
            )
        for entries, role, score in ((chosen, "chosen", max(scores)), (rejected, "rejected", min(scores))):
            index = scores.index(score)
            sample = replace(group.samples[index], reward=score)
            entries.append(Entry(sample, f"groups[{number}].samples[{index}]", f"group {number} {role}"))
    return chosen + rejected


def grpo_entries(groups: Sequence[AudioGroup]) -> list[Entry]:
    return [
        Entry(sample, f"groups[{number}].samples[{index}]", f"group {number}")
        for number, group in enumerate(groups)
        for index, sample in enumerate(group.samples)
    ]


def require_all_or_none(entries: Sequence[Entry]) -> None:
    """A list that skipped some samples would not line up with the rows."""
    for name in ("label_ids", "reward", "group_id"):
        lacking = [entry for entry in entries if getattr(entry.sample, name) is None]
        if 0 < len(lacking) < len(entries):
            raise SeqvizError(
                f"{lacking[0].place}: it has no {name}, but other samples do. Give {name} to all or to none.", code=name
            )
    for sample, place, *_ in entries:
        if sample.reward is not None and not math.isfinite(sample.reward):
            raise SeqvizError(f"{place}.reward: it is {sample.reward}. Give a finite number.", code="reward")


def integers_of(values: Array, place: str, rank: int = 1) -> Ints:
    """On the CPU. It may share the caller's memory, so it is never written to."""
    return ints(integers(values, place, rank).cpu().numpy())


def tensors_in(entries: Sequence[Entry]) -> Iterator[object]:
    """The values whose device the outputs follow."""
    for entry in entries:
        yield from (entry.sample.input_ids, entry.sample.label_ids, *entry.sample.codes)
