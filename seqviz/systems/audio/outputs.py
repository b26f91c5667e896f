"""Builds the collator's tensors from the plan of a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Ints, ints, offsets
from seqviz.systems.audio.chunks import USE_FEWER_CHUNKS
from seqviz.systems.audio.collation import Collation
from seqviz.systems.audio.features import Extractor, extract_features, feature_shape, whisper_frame_mask

_MAX_MASK_FRAMES = 2**28


@dataclass(frozen=True, eq=False, kw_only=True)
class CollatedAudio:
    """What the collator returns, under the names that Higgs-Audio's model takes.

    The batch has B rows of N tokens, P waveform chunks and K codebooks. Tensors are int64 unless marked.

    Attributes:
        input_ids: [B, N]. The padded text, in which an audio-in placeholder repeats once for each of its chunks.
        attention_mask: [B, N]. It is 1 on real tokens and 0 on padding.
        label_ids: [B, N], not shifted. None if the samples have no labels.
        audio_features: The extractor's output. None if no extractor was run.
        audio_features_shape: The shape of the features, which is known without an extractor. None if
            `encode_whisper_embed` is off.
        audio_feature_attention_mask: int32 [P, frames], for Whisper only. It is 0 on frames of padding.
        audio_wv_lengths: [P], for xcodec only. The length of every chunk, in audio samples.
        audio_in_ids: [K, columns]. The code streams of all audio-in clips, concatenated in time. None if
            `return_audio_in_tokens` is off.
        audio_in_ids_start: The first column of every audio-in clip. None if `audio_in_ids` is.
        audio_out_ids: [K, columns]. The code streams of all audio-out clips, concatenated in time.
        audio_out_ids_start: The first column of every audio-out clip.
        audio_out_ids_start_group_loc: The row of every audio-out clip. None if there are no such clips.
        label_audio_ids: [K, columns]. The labels of `audio_out_ids`. None if the samples have no labels.
        reward: float32 [B], or empty if the samples have none.
        group_id: [B], or empty if the samples have none.
        chunks: For every audio-in clip, the `[start, end]` of its chunks, in audio samples.

    Example:
        >>> from seqviz import audio
        >>> options = audio.AudioOptions(
        ...     audio_in_token_id=90, audio_out_token_id=91, pad_token_id=0,
        ...     audio_stream_bos_id=98, audio_stream_eos_id=99,
        ... )
        >>> batch = audio.collate([audio.AudioSample([1, 91], label_ids=[-100, 91], codes=[[[5, 6]]])], options)
        >>> batch.audio_out_ids.tolist(), batch.label_audio_ids.tolist()
        ([[98, 5, 6, 99]], [[-100, 5, 6, 99]])
    """

    input_ids: Tensor
    attention_mask: Tensor
    label_ids: Tensor | None
    audio_features: Tensor | None
    audio_features_shape: tuple[int, int, int] | None
    audio_feature_attention_mask: Tensor | None
    audio_wv_lengths: Tensor | None
    audio_in_ids: Tensor | None
    audio_in_ids_start: Tensor | None
    audio_out_ids: Tensor
    audio_out_ids_start: Tensor
    audio_out_ids_start_group_loc: Tensor | None
    label_audio_ids: Tensor | None
    reward: Tensor
    group_id: Tensor
    chunks: list[list[list[int]]]

    def to_dict(self) -> dict[str, Any]:
        """Convert the outputs to plain data that can be written as JSON.

        Returns:
            The fields as lists. The features and their mask are large, so only their shapes are given, as
            `audio_features_shape` and `audio_feature_attention_mask_shape`.

        Example:
            >>> from seqviz import audio
            >>> options = audio.AudioOptions(
            ...     audio_in_token_id=90, audio_out_token_id=91, pad_token_id=0,
            ...     audio_stream_bos_id=98, audio_stream_eos_id=99,
            ... )
            >>> audio.collate([audio.AudioSample([1, 2, 3])], options).to_dict()["input_ids"]
            [[1, 2, 3, 0, 0, 0, 0, 0]]
        """
        data = {
            name: value.tolist() if isinstance(value, Tensor) else value
            for name, value in vars(self).items()
            if name not in ("audio_features", "audio_feature_attention_mask")
        }
        shape, mask = self.audio_features_shape, self.audio_feature_attention_mask
        data["audio_features_shape"] = None if shape is None else list(shape)
        data["audio_feature_attention_mask_shape"] = None if mask is None else list(mask.shape)
        return data


class _ConcatenatedStreams(NamedTuple):
    """The streams of all audio-in clips, or of all audio-out clips, end to end in time."""

    values: Tensor  # [codebooks, columns]
    first_columns: Ints  # [clips]
    batch_rows: Ints  # [clips]


def build_outputs(plan: Collation, device: torch.device | str, extractor: Extractor | None = None) -> CollatedAudio:
    options = plan.options

    def tensor(values: Any, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.as_tensor(values, dtype=dtype, device=device)

    def one_per_row(values: Sequence[float | None], dtype: torch.dtype) -> Tensor:
        if values[0] is None:
            return tensor([], dtype)
        return tensor(values, dtype).repeat_interleave(tensor(plan.repeats))

    audio_in = _concatenate_streams(plan, device, is_input=True)
    audio_out = _concatenate_streams(plan, device, is_input=False)
    label_ids = label_audio_ids = None
    # Planning made sure that labels, rewards and group ids are given for all samples or for none.
    if plan.rows[0].labels is not None:
        label_ids = tensor(_pad_rows(plan, [row.labels for row in plan.rows], IGNORE))
        label_audio_ids = _concatenate_streams(plan, device, is_input=False, labels=True).values
    return CollatedAudio(
        input_ids=tensor(_pad_rows(plan, [row.ids for row in plan.rows], options.pad_token_id)),
        attention_mask=tensor(_pad_rows(plan, [1] * len(plan.rows), 0)),
        label_ids=label_ids,
        audio_in_ids=audio_in.values if options.return_audio_in_tokens else None,
        audio_in_ids_start=tensor(audio_in.first_columns) if options.return_audio_in_tokens else None,
        audio_out_ids=audio_out.values,
        audio_out_ids_start=tensor(audio_out.first_columns),
        audio_out_ids_start_group_loc=tensor(audio_out.batch_rows) if len(audio_out.batch_rows) else None,
        label_audio_ids=label_audio_ids,
        reward=one_per_row([row.entry.sample.reward for row in plan.rows], torch.float32),
        group_id=one_per_row([row.entry.sample.group_id for row in plan.rows], torch.int64),
        **_encoder_inputs(plan, device, extractor),
    )


def _pad_rows(plan: Collation, values_by_row: Sequence[Any], pad_value: int) -> Ints:
    """Return [B, N]. A planned row's values are an array with one for each token, or one number for all tokens."""
    padded = np.full((len(plan.rows), plan.width), pad_value, dtype=np.int64)
    for index, (row, values) in enumerate(zip(plan.rows, values_by_row, strict=True)):
        start = plan.left_padding(row)
        padded[index, start : start + len(row.ids)] = values
    return np.repeat(padded, plan.repeats, axis=0)


def _concatenate_streams(
    plan: Collation, device: torch.device | str, *, is_input: bool, labels: bool = False
) -> _ConcatenatedStreams:
    """Concatenate the code streams of one kind of clip, or with `labels` their label streams."""
    parts: list[Tensor] = []
    widths: list[int] = []
    batch_rows = [ints([])]
    for row, first_batch_row in zip(plan.rows, plan.first_batch_rows.tolist(), strict=True):
        clips = [clip for clip in row.clips if clip.is_input == is_input and clip.codes is not None]
        if not clips:
            continue
        if labels:
            streams = [clip.label_stream(plan.options, device) for clip in clips]
        else:
            streams = [clip.code_stream(plan.options, device) for clip in clips]
        repeat = row.entry.repeat
        parts.append(torch.cat(streams, dim=1).repeat(1, repeat))
        widths += [stream.shape[1] for stream in streams] * repeat
        batch_rows.append(np.repeat(first_batch_row + np.arange(repeat), len(clips)))
    values = torch.cat(parts, dim=1) if parts else torch.zeros(0, 0, dtype=torch.int64, device=device)
    return _ConcatenatedStreams(values, offsets(widths)[:-1], np.concatenate(batch_rows))


def _encoder_inputs(plan: Collation, device: torch.device | str, extractor: Extractor | None) -> dict[str, Any]:
    """Return the fields of `CollatedAudio` that come from the waveforms."""
    options = plan.options
    chunks_by_clip: list[list[list[int]]] = []
    for row in plan.rows:
        chunks_by_clip += [clip.chunks.tolist() for _, clip in row.clips_with_waveform] * row.entry.repeat
    fields: dict[str, Any] = {
        "audio_features": None,
        "audio_features_shape": None,
        "audio_feature_attention_mask": None,
        "audio_wv_lengths": None,
        "chunks": chunks_by_clip,
    }
    if not options.encode_whisper_embed:
        return fields

    shape = feature_shape(plan.chunk_count, plan.longest_chunk, options)
    fields["audio_features_shape"] = shape
    lengths = [end - start for chunks in chunks_by_clip for start, end in chunks]
    chunk_lengths = torch.tensor(lengths, dtype=torch.int64, device=device)
    if options.encoder == "whisper":
        frames = shape[2]
        limits.require_within(plan.chunk_count * frames, _MAX_MASK_FRAMES, "feature frames", USE_FEWER_CHUNKS)
        fields["audio_feature_attention_mask"] = whisper_frame_mask(chunk_lengths, frames)
    else:
        fields["audio_wv_lengths"] = chunk_lengths
    if not plan.chunk_count:
        fields["audio_features"] = torch.zeros(shape, device=device)
    elif extractor is not None:
        fields["audio_features"] = extract_features(extractor, list(_chunk_audio(plan)), options).to(device)
    return fields


def _chunk_audio(plan: Collation) -> Iterator[NDArray[np.float32]]:
    """Yield the audio of every chunk, in the order of the batch."""
    for row in plan.rows:
        input_clips = [clip for clip in row.clips if clip.is_input]
        for index, clip in enumerate(input_clips):
            waveform, location = clip.waveform, f"{row.entry.location}.waveforms[{index}]"
            if waveform is None or waveform.audio is None:
                raise SeqvizError(f"{location}: it has only a length. Give its `audio`, or pass no extractor.")
            audio = waveform.audio if isinstance(waveform.audio, Tensor) else torch.tensor(waveform.audio)
            if not audio.is_floating_point():
                raise SeqvizError(f"{location}: its samples are integers. Scale them to floats between -1 and 1.")
            # An extractor may work in place, so it gets a copy of the caller's waveform.
            copy = audio.detach().to("cpu", torch.float32, copy=True).numpy()
            for start, end in clip.chunks.tolist():
                yield copy[start:end]
