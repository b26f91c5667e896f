"""The collator's tensors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Ints, ints, offsets
from seqviz.systems.audio.chunks import FEWER_CHUNKS
from seqviz.systems.audio.collation import Collation
from seqviz.systems.audio.features import Extractor, extract, feature_shape, frame_mask

_MASK_FRAMES = 2**28


@dataclass(frozen=True, eq=False, kw_only=True)
class CollatedAudio:
    """B rows of width N, P chunks, K codebooks. Tensors are int64 unless marked, and None where left out."""

    input_ids: Tensor  # [B, N]
    attention_mask: Tensor  # [B, N]
    label_ids: Tensor | None  # [B, N]
    audio_features: Tensor | None  # the extractor's; None where there was none to run
    audio_features_shape: tuple[int, int, int] | None  # known from lengths alone
    audio_feature_attention_mask: Tensor | None  # int32 [P, frames]
    audio_wv_lengths: Tensor | None  # [P]
    audio_in_ids: Tensor | None  # [K, columns]
    audio_in_ids_start: Tensor | None
    audio_out_ids: Tensor  # [K, columns]
    audio_out_ids_start: Tensor
    audio_out_ids_start_group_loc: Tensor | None  # each audio-out clip's row
    label_audio_ids: Tensor | None  # [K, columns]
    reward: Tensor  # float32 [B], or empty
    group_id: Tensor  # [B], or empty
    chunks: list[list[list[int]]]  # each audio-in clip's [start, end] pieces

    def to_dict(self) -> dict[str, Any]:
        """As plain data, with the two feature outputs as shapes."""
        data = dict(vars(self))
        del data["audio_features"]
        mask, shape = data.pop("audio_feature_attention_mask"), self.audio_features_shape
        return {name: value.tolist() if isinstance(value, Tensor) else value for name, value in data.items()} | {
            "audio_features_shape": shape and list(shape),
            "audio_feature_attention_mask_shape": None if mask is None else list(mask.shape),
        }


def outputs_of(plan: Collation, device: torch.device | str, extractor: Extractor | None = None) -> CollatedAudio:
    options, labelled = plan.options, plan.rows[0].labels is not None

    def tensor(values: Any, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.as_tensor(values, dtype=dtype, device=device)

    def per_row(name: str, dtype: torch.dtype) -> Tensor:
        values = [getattr(row.entry.sample, name) for row in plan.rows]
        return tensor([], dtype) if values[0] is None else tensor(values, dtype).repeat_interleave(tensor(plan.repeats))

    in_ids, in_starts, _ = _joined(plan, device, is_input=True)
    out_ids, out_starts, out_rows = _joined(plan, device, is_input=False)
    return CollatedAudio(
        input_ids=tensor(_padded(plan, [row.ids for row in plan.rows], options.pad_token_id)),
        attention_mask=tensor(_padded(plan, [1] * len(plan.rows), 0)),
        label_ids=tensor(_padded(plan, [row.labels for row in plan.rows], IGNORE)) if labelled else None,
        audio_in_ids=in_ids if options.return_audio_in_tokens else None,
        audio_in_ids_start=tensor(in_starts) if options.return_audio_in_tokens else None,
        audio_out_ids=out_ids,
        audio_out_ids_start=tensor(out_starts),
        audio_out_ids_start_group_loc=tensor(out_rows) if len(out_rows) else None,
        label_audio_ids=_joined(plan, device, is_input=False, labels=True)[0] if labelled else None,
        reward=per_row("reward", torch.float32),
        group_id=per_row("group_id", torch.int64),
        **_encoder_inputs(plan, device, extractor),
    )


def _padded(plan: Collation, values: list[Any], filler: int) -> Ints:
    grid = np.full((len(plan.rows), plan.width), filler, dtype=np.int64)
    for line, row, own in zip(grid, plan.rows, values, strict=True):
        line[plan.first_slot(row) :][: len(row.ids)] = own
    return np.repeat(grid, plan.repeats, axis=0)


def _joined(
    plan: Collation, device: torch.device | str, is_input: bool, labels: bool = False
) -> tuple[Tensor, Ints, Ints]:
    """One stream's matrices end to end in time, with each one's first column and row of the batch."""
    parts, widths, rows = [], [], [ints([])]
    for row, first in zip(plan.rows, plan.starts.tolist(), strict=True):
        clips = [clip for clip in row.clips if clip.is_input == is_input and clip.codes is not None]
        if clips:
            own = [(clip.labels if labels else clip.stream)(plan.options, device) for clip in clips]
            parts.append(torch.cat(own, dim=1).repeat(1, row.entry.repeat))
            widths += [each.shape[1] for each in own] * row.entry.repeat
            rows.append(np.repeat(first + np.arange(row.entry.repeat), len(clips)))
    joined = torch.cat(parts, dim=1) if parts else torch.zeros(0, 0, dtype=torch.int64, device=device)
    return joined, offsets(widths)[:-1], np.concatenate(rows)


def _encoder_inputs(plan: Collation, device: torch.device | str, extractor: Extractor | None) -> dict[str, Any]:
    options = plan.options
    chunks = [
        pieces
        for row in plan.rows
        for pieces in [clip.chunks.tolist() for clip in row.clips if clip.waveform is not None] * row.entry.repeat
    ]
    names = ("audio_features", "audio_features_shape", "audio_feature_attention_mask", "audio_wv_lengths")
    inputs: dict[str, Any] = dict.fromkeys(names) | {"chunks": chunks}
    if not options.encode_whisper_embed:
        return inputs
    inputs["audio_features_shape"] = shape = feature_shape(plan.chunk_count, plan.longest_chunk, options)
    lengths = torch.tensor([end - start for clip in chunks for start, end in clip], dtype=torch.int64, device=device)
    if options.encoder == "whisper":
        limits.require_within(shape[0] * shape[2], _MASK_FRAMES, "feature frames", FEWER_CHUNKS)
        inputs["audio_feature_attention_mask"] = frame_mask(lengths, shape[2])
    else:
        inputs["audio_wv_lengths"] = lengths
    if not plan.chunk_count:
        inputs["audio_features"] = torch.zeros(shape, device=device)
    elif extractor is not None:
        inputs["audio_features"] = extract(extractor, list(_chunk_audio(plan)), options).to(device)
    return inputs


def _chunk_audio(plan: Collation) -> Iterator[NDArray[np.float32]]:
    for row in plan.rows:
        for number, clip in enumerate(clip for clip in row.clips if clip.is_input):
            waveform, place = clip.waveform, f"{row.entry.place}.waveforms[{number}]"
            if waveform is None or waveform.audio is None:
                raise SeqvizError(f"{place}: it has only a length. Give its `audio`, or pass no extractor.")
            audio = waveform.audio if isinstance(waveform.audio, Tensor) else torch.tensor(waveform.audio)
            if not audio.is_floating_point():
                raise SeqvizError(f"{place}: its samples are integers. Scale them to floats between -1 and 1.")
            # A copy, so that an extractor that works in place cannot reach the caller's waveform.
            samples = audio.detach().to("cpu", torch.float32, copy=True).numpy()
            yield from (samples[start:end] for start, end in clip.chunks.tolist())
