"""The batch collator of Higgs-Audio, on real tensors or on lengths alone. docs/systems/audio.md describes it."""

import os
from collections.abc import Sequence

import torch

from seqviz.core.arguments import common_device
from seqviz.core.batch import Batch
from seqviz.core.errors import error_location
from seqviz.formats.files import File
from seqviz.systems.audio.collation import plan_batch
from seqviz.systems.audio.features import Extractor
from seqviz.systems.audio.laid_out import batch_of
from seqviz.systems.audio.options import AudioOptions
from seqviz.systems.audio.outputs import CollatedAudio, outputs_of
from seqviz.systems.audio.recording import parse_recording
from seqviz.systems.audio.samples import (
    AudioGroup,
    AudioSample,
    Entry,
    Waveform,
    dpo_entries,
    grpo_entries,
    plain_entries,
    tensors_in,
)
from seqviz.systems.audio.streams import apply_delay_pattern, revert_delay_pattern

__all__ = [
    "AudioGroup",
    "AudioOptions",
    "AudioSample",
    "CollatedAudio",
    "Waveform",
    "apply_delay_pattern",
    "as_batch",
    "collate",
    "collate_dpo",
    "collate_grpo",
    "read_wav",
    "revert_delay_pattern",
]


def collate(
    samples: Sequence[AudioSample],
    options: AudioOptions,
    *,
    extractor: Extractor | None = None,
    device: str | torch.device | None = None,
) -> CollatedAudio:
    """With an `extractor`, such as transformers' `WhisperFeatureExtractor`, the features are computed too.

    Outputs go to `device`, or by default to that of the samples' tensors.
    """
    return _collate(plain_entries(samples), options, extractor, device)


def collate_dpo(
    groups: Sequence[AudioGroup],
    options: AudioOptions,
    *,
    extractor: Extractor | None = None,
    device: str | torch.device | None = None,
) -> CollatedAudio:
    """Every group's highest-scored sample, then every group's lowest, each with its score as its reward."""
    return _collate(dpo_entries(groups), options, extractor, device)


def collate_grpo(
    groups: Sequence[AudioGroup],
    options: AudioOptions,
    *,
    extractor: Extractor | None = None,
    device: str | torch.device | None = None,
) -> CollatedAudio:
    """Every sample, group by group. They bring their own `reward` and `group_id`."""
    return _collate(grpo_entries(groups), options, extractor, device)


def _collate(
    entries: Sequence[Entry], options: AudioOptions, extractor: Extractor | None, device: str | torch.device | None
) -> CollatedAudio:
    return outputs_of(plan_batch(entries, options), common_device(tensors_in(entries), device), extractor)


def as_batch(samples: Sequence[AudioSample], options: AudioOptions, name: str = "audio") -> Batch:
    """What `collate` makes of these samples, in the shared layout: for masks, figures, checks and comparisons."""
    return batch_of(plan_batch(plain_entries(samples), options), name=name)


def read_wav(path: str | os.PathLike[str], cuts: Sequence[tuple[int, int]] = ()) -> Waveform:
    """As float32 between -1 and 1, at the file's own rate, with its channels averaged."""
    file = File.at_path(path)
    content = file.read()
    with error_location(file.name):
        wav = parse_recording(content)
    return Waveform(sample_rate=wav.sample_rate, audio=torch.from_numpy(wav[:]), cuts=cuts)
