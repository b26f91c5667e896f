"""The collator's inputs, and the order in which plain samples and preference groups become the rows of a batch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from seqviz.core.arguments import integer_tensor
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints, ints

Array = Tensor | NDArray[Any] | Sequence[Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class Waveform:
    """The sound of one audio-in clip. Give its `audio`, or only its `length` if you need no feature values.

    Args:
        sample_rate: The rate in Hz. The collator never resamples, so this must be the encoder's rate.
        audio: One channel of floats between -1 and 1, as a flat tensor, array or list.
        length: The number of audio samples.
        cuts: Voice-activity ranges as `[start, end]` pairs, in audio samples. They are read only with `vad_cut`.

    Raises:
        SeqvizError: If `audio` is not flat, if `length` contradicts it, or if neither is given.

    Example:
        >>> from seqviz import audio
        >>> len(audio.Waveform(sample_rate=16_000, audio=[0.0, 0.5, -0.5]))
        3
        >>> len(audio.Waveform(sample_rate=16_000, length=48_000, cuts=[(8_000, 40_000)]))
        48000
    """

    sample_rate: int
    audio: Array | None = None
    length: int | None = None
    cuts: Array | None = None

    def __post_init__(self) -> None:
        if self.audio is not None:
            shape = tuple(self.audio.shape if isinstance(self.audio, Tensor) else np.shape(self.audio))
            if len(shape) != 1:
                raise SeqvizError(f"A waveform has shape {list(shape)}. Give one channel, as a flat array.")
            if self.length not in (None, shape[0]):
                raise SeqvizError(f"A waveform has {shape[0]:,} samples, not {self.length}. Leave `length` out.")
        elif not isinstance(self.length, Integral) or not 0 <= self.length < 2**62:
            raise SeqvizError("A waveform has no samples to count. Give `audio`, or a `length` of 0 or more.")

    def __len__(self) -> int:
        return int(self.length or 0) if self.audio is None else len(self.audio)


@dataclass(frozen=True, eq=False)
class AudioSample:
    """One training sample: text with a placeholder token for every audio clip, and the audio of those clips.

    Sequences may be lists, arrays or tensors on any device. Within a batch, `label_ids`, `reward` and `group_id` are
    each given for all samples or for none.

    Args:
        input_ids: The token ids, including the audio-in and audio-out placeholders.
        label_ids: One label for every token, not shifted. An audio-out clip has no loss if its placeholder's label is
            negative.
        waveforms: One waveform for every audio-in placeholder.
        codes: One [codebooks, frames] matrix for every placeholder of either kind, in the order of the text.
        code_labels: Labels shaped like `codes`. They are read only with `disable_audio_codes_transform`.
        reward: The sample's reward, which the collator passes on.
        group_id: The number of the sample's group, which the collator passes on.

    Example:
        >>> from seqviz import audio
        >>> sample = audio.AudioSample(
        ...     input_ids=[1, 90, 2, 91],  # 90 stands for the question, and 91 for the spoken answer
        ...     label_ids=[-100, -100, 2, 91],
        ...     waveforms=[audio.Waveform(sample_rate=16_000, length=32_000)],
        ...     codes=[[[11, 12], [21, 22]], [[13], [23]]],
        ... )
        >>> len(sample.waveforms), len(sample.codes)
        (1, 2)
    """

    input_ids: Array
    label_ids: Array | None = None
    waveforms: Sequence[Waveform] = ()
    codes: Sequence[Array] = ()
    code_labels: Sequence[Array] = ()
    reward: float | None = None
    group_id: int | None = None


@dataclass(frozen=True, eq=False)
class AudioGroup:
    """Several answers to one prompt, for `collate_dpo` and `collate_grpo`.

    Args:
        samples: The answers, each a whole sample that includes the prompt.
        scores: One score for every sample; higher is better. DPO needs them, and GRPO does not read them.

    Example:
        >>> from seqviz import audio
        >>> group = audio.AudioGroup([audio.AudioSample([1, 2]), audio.AudioSample([1, 3])], scores=[0.2, 0.9])
        >>> len(group.samples)
        2
    """

    samples: Sequence[AudioSample]
    scores: Array = ()


class BatchEntry(NamedTuple):
    """A sample that goes into a batch, with where it came from."""

    sample: AudioSample
    location: str  # for messages, such as "groups[0].samples[2]"
    role: str = ""  # for figures, such as "group 0 chosen"
    repeat: int = 1


def plain_entries(samples: Sequence[AudioSample]) -> list[BatchEntry]:
    return [BatchEntry(sample, f"samples[{index}]") for index, sample in enumerate(samples)]


def dpo_entries(groups: Sequence[AudioGroup]) -> list[BatchEntry]:
    """Return every group's chosen sample, then every group's rejected sample. The earliest sample wins a tie."""
    chosen: list[BatchEntry] = []
    rejected: list[BatchEntry] = []
    for group_index, group in enumerate(groups):
        scores = [float(score) for score in group.scores]
        if not scores or len(scores) != len(group.samples) or not all(map(math.isfinite, scores)):
            raise SeqvizError(
                f"groups[{group_index}].scores: DPO needs a finite score for each of the group's "
                f"{len(group.samples)} samples. Give at least one sample, and a score for each.",
                code="scores",
            )
        for entries, role, score in ((chosen, "chosen", max(scores)), (rejected, "rejected", min(scores))):
            index = scores.index(score)
            sample = replace(group.samples[index], reward=score)
            entries.append(BatchEntry(sample, f"groups[{group_index}].samples[{index}]", f"group {group_index} {role}"))
    return chosen + rejected


def grpo_entries(groups: Sequence[AudioGroup]) -> list[BatchEntry]:
    """Return every sample, group by group."""
    return [
        BatchEntry(sample, f"groups[{group_index}].samples[{index}]", f"group {group_index}")
        for group_index, group in enumerate(groups)
        for index, sample in enumerate(group.samples)
    ]


def check_optional_fields(entries: Sequence[BatchEntry]) -> None:
    """Refuse a reward that is not finite, and a field that only some samples have: it would not line up with rows."""
    for name in ("label_ids", "reward", "group_id"):
        missing = [entry for entry in entries if getattr(entry.sample, name) is None]
        if 0 < len(missing) < len(entries):
            raise SeqvizError(
                f"{missing[0].location}: it has no {name}, but other samples do. Give {name} to all or to none.",
                code=name,
            )
    for entry in entries:
        reward = entry.sample.reward
        if reward is not None and not math.isfinite(reward):
            raise SeqvizError(f"{entry.location}.reward: it is {reward}. Give a finite number.", code="reward")


def integer_array(values: Array, location: str, ndim: int = 1) -> Ints:
    """Return a caller's integers as a NumPy array. It may share the caller's memory, so never write to it."""
    return ints(integer_tensor(values, location, ndim).cpu().numpy())


def values_that_set_device(entries: Sequence[BatchEntry]) -> Iterator[object]:
    """Yield the inputs whose device the outputs go to by default. Waveforms are not among them."""
    for entry in entries:
        yield entry.sample.input_ids
        yield entry.sample.label_ids
        yield from entry.sample.codes
