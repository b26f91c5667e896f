"""The batch collator of Higgs-Audio, on real tensors or on lengths alone. docs/systems/audio.md describes it."""

import os
from collections.abc import Sequence

import torch

from seqviz.core.arguments import common_device
from seqviz.core.batch import Batch
from seqviz.core.errors import error_location
from seqviz.formats.files import File
from seqviz.systems.audio.batch import build_batch
from seqviz.systems.audio.collation import plan_batch
from seqviz.systems.audio.features import Extractor
from seqviz.systems.audio.options import AudioOptions
from seqviz.systems.audio.outputs import CollatedAudio, build_outputs
from seqviz.systems.audio.recording import parse_recording
from seqviz.systems.audio.samples import (
    AudioGroup,
    AudioSample,
    BatchEntry,
    Waveform,
    dpo_entries,
    grpo_entries,
    plain_entries,
    values_that_set_device,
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
    """Collate samples into a padded batch, as Higgs-Audio's collator does. The samples are never changed.

    Args:
        samples: One sample for every row of the batch.
        options: The token ids and the collator's other options.
        extractor: A feature extractor, such as transformers' `WhisperFeatureExtractor`. It is called once, with all
            chunks. Without one, `audio_features` is None and everything else is computed from the lengths.
        device: Where the outputs go. By default, the device of the samples' tensors.

    Returns:
        The padded text, the encoder's inputs and the streams of codes.

    Raises:
        SeqvizError: If a sample's fields do not fit its placeholders or the options, if the extractor does not fit the
            encoder, or if the batch is empty or too large.

    Example:
        >>> from seqviz import audio
        >>> options = audio.AudioOptions(
        ...     audio_in_token_id=90, audio_out_token_id=91, pad_token_id=0,
        ...     audio_stream_bos_id=98, audio_stream_eos_id=99,
        ... )
        >>> question = audio.Waveform(sample_rate=16_000, length=40 * 16_000)
        >>> sample = audio.AudioSample([1, 90, 2], waveforms=[question], codes=[[[5, 6, 7]]])
        >>> batch = audio.collate([sample], options)
        >>> batch.input_ids.tolist()  # 40 seconds make two chunks, so the placeholder repeats
        [[1, 90, 90, 2, 0, 0, 0, 0]]
        >>> batch.audio_features_shape
        (2, 128, 3000)
    """
    return _collate(plain_entries(samples), options, extractor, device)


def collate_dpo(
    groups: Sequence[AudioGroup],
    options: AudioOptions,
    *,
    extractor: Extractor | None = None,
    device: str | torch.device | None = None,
) -> CollatedAudio:
    """Collate the best and the worst sample of every group, for direct preference optimisation (DPO).

    Args:
        groups: The groups, with a score for every sample. The earliest sample wins a tie.
        options: The token ids and the collator's other options.
        extractor: A feature extractor, as for `collate`.
        device: Where the outputs go. By default, the device of the samples' tensors.

    Returns:
        A batch of every group's highest-scored sample, then every group's lowest. A row's `reward` is its score.

    Raises:
        SeqvizError: If a group is empty or lacks a finite score for a sample, and for whatever `collate` refuses.

    Example:
        >>> from seqviz import audio
        >>> options = audio.AudioOptions(
        ...     audio_in_token_id=90, audio_out_token_id=91, pad_token_id=0,
        ...     audio_stream_bos_id=98, audio_stream_eos_id=99,
        ... )
        >>> answers = [audio.AudioSample([1, answer]) for answer in (11, 12, 13)]
        >>> batch = audio.collate_dpo([audio.AudioGroup(answers, scores=[0.5, 1.0, 0.0])], options)
        >>> batch.input_ids[:, 1].tolist(), batch.reward.tolist()
        ([12, 13], [1.0, 0.0])
    """
    return _collate(dpo_entries(groups), options, extractor, device)


def collate_grpo(
    groups: Sequence[AudioGroup],
    options: AudioOptions,
    *,
    extractor: Extractor | None = None,
    device: str | torch.device | None = None,
) -> CollatedAudio:
    """Collate every sample of every group, for group relative policy optimisation (GRPO).

    Args:
        groups: The groups. Their `scores` are not read: a sample brings its own `reward` and `group_id`.
        options: The token ids and the collator's other options.
        extractor: A feature extractor, as for `collate`.
        device: Where the outputs go. By default, the device of the samples' tensors.

    Returns:
        A batch of all the samples, group by group.

    Raises:
        SeqvizError: For whatever `collate` refuses.

    Example:
        >>> from seqviz import audio
        >>> options = audio.AudioOptions(
        ...     audio_in_token_id=90, audio_out_token_id=91, pad_token_id=0,
        ...     audio_stream_bos_id=98, audio_stream_eos_id=99,
        ... )
        >>> good = audio.AudioSample([1, 11], reward=1.0, group_id=7)
        >>> bad = audio.AudioSample([1, 12], reward=0.0, group_id=7)
        >>> batch = audio.collate_grpo([audio.AudioGroup([good, bad])], options)
        >>> batch.reward.tolist(), batch.group_id.tolist()
        ([1.0, 0.0], [7, 7])
    """
    return _collate(grpo_entries(groups), options, extractor, device)


def _collate(
    entries: Sequence[BatchEntry], options: AudioOptions, extractor: Extractor | None, device: str | torch.device | None
) -> CollatedAudio:
    plan = plan_batch(entries, options)
    return build_outputs(plan, common_device(values_that_set_device(entries), device), extractor)


def as_batch(samples: Sequence[AudioSample], options: AudioOptions, name: str = "audio") -> Batch:
    """Collate samples into a `seqviz.Batch`, for masks, figures, checks and comparisons.

    Args:
        samples: One sample for every row of the batch.
        options: The token ids and the collator's other options.
        name: What figures and messages call the batch.

    Returns:
        The text that `collate` gives, in which a placeholder is one token.

    Raises:
        SeqvizError: For whatever `collate` refuses.

    Example:
        >>> from seqviz import audio
        >>> options = audio.AudioOptions(
        ...     audio_in_token_id=90, audio_out_token_id=91, pad_token_id=0,
        ...     audio_stream_bos_id=98, audio_stream_eos_id=99,
        ... )
        >>> batch = audio.as_batch([audio.AudioSample([1, 2, 3]), audio.AudioSample([4, 5])], options)
        >>> batch.layout.length  # two rows, padded to 8 tokens
        16
    """
    return build_batch(plan_batch(plain_entries(samples), options), name=name)


def read_wav(path: str | os.PathLike[str], cuts: Sequence[tuple[int, int]] = ()) -> Waveform:
    """Read a WAV, FLAC or MP3 file as a waveform.

    Args:
        path: The file.
        cuts: Voice-activity ranges as `(start, end)` pairs, in audio samples.

    Returns:
        A waveform of float32 values between -1 and 1, with the channels averaged. It keeps the file's sample rate.

    Raises:
        SeqvizError: If the file cannot be read, is not a sound file, or is damaged or cut short.

    Example:
        >>> import soundfile
        >>> from seqviz import audio
        >>> soundfile.write("take.wav", [0.0, 0.5, -0.5], 16_000)
        >>> waveform = audio.read_wav("take.wav")
        >>> waveform.sample_rate, waveform.audio.tolist()
        (16000, [0.0, 0.5, -0.5])
    """
    file = File.at_path(path)
    content = file.read()
    with error_location(file.name):
        recording = parse_recording(content)
    return Waveform(sample_rate=recording.sample_rate, audio=torch.from_numpy(recording[:]), cuts=cuts)
