"""A pack's tensors that have a value for each token, made in either of two ways that give the same bits.

`expanded` works on the layout's columns, so it suits any device and any `repeat`. `written` fills memory run by run,
and never builds the layout. That is several times as fast for a data loader's batch on the CPU.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqviz.batch import split_fields
from seqviz.layout import Loss, Modality, Placement
from seqviz.layout.tensors import Expander
from seqviz.runs import Bools, Ints, offsets
from seqviz.systems.cosmos.packing.clocks import frame_times, last_time
from seqviz.systems.cosmos.packing.packer import Pack

_LONG_RUN = 2048
_MOST_COUNTED = 2**21


class StreamTokens(NamedTuple):
    sequence_indexes: Tensor
    mse_loss_indexes: Tensor
    timesteps: Tensor
    noisy: Bools  # for each frame


class PerToken(NamedTuple):
    splits: dict[str, Any]
    text_ids: Tensor
    text_indexes: Tensor
    positions: Tensor  # [1 or 3, N]
    scored: tuple[Tensor, Tensor, Tensor]  # labels, indexes and weights
    streams: dict[Modality, StreamTokens]


def expanded(pack: Pack, device: torch.device) -> PerToken:
    layout, expand = pack.layout, Expander(pack.layout, device)
    table = layout.segments
    text = np.flatnonzero(table.modality == Modality.TEXT)
    ids, scored = expand.ids(text), np.flatnonzero(table.loss == Loss.CROSS_ENTROPY)
    # A scored token's label is the next text token, which its own split always has.
    next_in_text = expand.ramps(offsets(table.length[text])[np.searchsorted(text, scored)] + 1, table.length[scored])
    streams = {}
    for modality in layout.modality_counts.keys() - {Modality.TEXT}:
        own = np.flatnonzero(table.modality == modality)
        is_noisy = table.loss[own] == Loss.MSE
        streams[modality] = StreamTokens(
            expand.indexes(own),
            expand.indexes(own[is_noisy]),
            expand.floats(table.timestep, own[is_noisy]),
            np.repeat(is_noisy, table.length[own] // (table.height[own] * table.width[own])),
        )
    losses = ids.index_select(0, next_in_text), expand.indexes(scored), expand.floats(table.weight, scored)
    return PerToken(split_fields(layout), ids, expand.indexes(text), expand.positions(), losses, streams)


@dataclass
class _Stream:
    runs: list[tuple[int, int]] = field(default_factory=list)
    noisy_runs: list[tuple[int, int]] = field(default_factory=list)
    timesteps: list[float] = field(default_factory=list)
    noisy: list[bool] = field(default_factory=list)


def written(pack: Pack) -> PerToken:
    """For samples that are not repeated."""
    dtype = np.float32 if pack.float_positions else np.int64
    rows, longest = 3 if pack.options.mrope else 1, max((each.text_length for each in pack.parts), default=0)
    positions = _empty((rows, pack.length), dtype)
    text_times = frame_times(pack.text_placement, 0, longest).astype(dtype)
    ids: list[int] = []
    text, scored, labels, sample_lens, split_lens = [], [], [], [], []
    streams: dict[Modality, _Stream] = defaultdict(_Stream)
    stop, mse = 0, Loss.MSE
    for sample, (before, after, text_length, segments) in zip(pack.samples, pack.parts, strict=True):
        opening, stop = stop, stop + text_length
        if text_length:
            positions[:, opening:stop] = text_times[:text_length]
            text.append((opening, stop))
            scored.append((opening, stop - len(after)))
            labels.append((len(ids) + 1, len(ids) + 1 + text_length - len(after)))
            ids += before
            ids += sample.caption
            ids += after
            split_lens.append(text_length)
        for kind, length, placement, _, first, height, width, loss, timestep, _, own_ids, _ in segments:
            start, stop, area = stop, stop + length, height * width
            frame, frames = first // area, length // area
            if frames == 1 and area <= _LONG_RUN:
                positions[:, start:stop] = _frame_positions(placement, frame, height, width, dtype)[:rows]
            else:
                block = positions[:, start:stop].reshape(rows, frames, area)
                block[0] = frame_times(placement, frame, frames)[:, None]
                if rows == 3:
                    block[1:] = _frame_space(height, width, placement.corner, dtype)
            if own_ids is not None:
                text.append((start, stop))
                ids += own_ids
                continue
            stream, is_noisy = streams[kind.modality], loss is mse
            stream.runs.append((start, stop))
            stream.noisy += [is_noisy] * frames
            if is_noisy:
                stream.noisy_runs.append((start, stop))
                stream.timesteps.append(timestep)
        sample_lens.append(stop - opening)
        split_lens.append(stop - opening - text_length)
    modes = ["full"] if pack.options.skip_text_tokens else ["causal", "full"]
    splits = {"sequence_length": stop, "sample_lens": sample_lens, "split_lens": split_lens}
    text_ids = np.fromiter(ids, np.int64, len(ids))
    label_ids = np.concatenate([text_ids[:0], *[text_ids[a:b] for a, b in labels]])
    return PerToken(
        splits | {"attn_modes": modes * len(sample_lens)},
        torch.from_numpy(text_ids),
        _indexes(text),
        torch.from_numpy(positions),
        (torch.from_numpy(label_ids), _indexes(scored), torch.from_numpy(np.ones(len(label_ids), np.float32))),
        {
            modality: StreamTokens(_indexes(own.runs), _indexes(own.noisy_runs), _timesteps(own), np.array(own.noisy))
            for modality, own in streams.items()
            if own.noisy
        },
    )


def _empty(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    return torch.empty(shape, dtype=torch.int64 if dtype is np.int64 else torch.float32).numpy()


@lru_cache(maxsize=512)
def _frame_positions(placement: Placement, frame: int, height: int, width: int, dtype: Any) -> NDArray[Any]:
    """[3, height · width]. Images come in few sizes, and their captions in few lengths."""
    result = np.full((3, height * width), last_time(placement, frame + 1), dtype)
    if not placement.diagonal:
        result[1:] = _frame_space(height, width, placement.corner, dtype)[:, 0]
    return result


@lru_cache(maxsize=64)
def _frame_space(height: int, width: int, corner: int, dtype: Any) -> NDArray[Any]:
    """[2, 1, height · width]: the rows and columns of one frame."""
    return (np.indices((height, width)).reshape(2, 1, -1) + corner).astype(dtype)


@lru_cache(maxsize=2)
def _counting(stop: int) -> Ints:
    return np.arange(stop, dtype=np.int64)


def _indexes(runs: list[tuple[int, int]]) -> Tensor:
    if len(runs) < 2:
        return torch.from_numpy(np.arange(*runs[0] if runs else (0,), dtype=np.int64))
    lengths = [stop - start for start, stop in runs]
    total = sum(lengths)
    if total < _LONG_RUN * len(runs) and runs[-1][1] < _MOST_COUNTED:
        count = _counting(1 << runs[-1][1].bit_length())
        return torch.from_numpy(np.concatenate([count[start:stop] for start, stop in runs]))
    result, count, at = _empty((total,), np.int64), np.arange(max(lengths)), 0
    for (start, _), length in zip(runs, lengths, strict=True):
        np.add(count[:length], start, out=result[at : (at := at + length)])
    return torch.from_numpy(result)


def _timesteps(stream: _Stream) -> Tensor:
    lengths = [stop - start for start, stop in stream.noisy_runs]
    result, at = _empty((sum(lengths),), np.float32), 0
    for timestep, length in zip(stream.timesteps, lengths, strict=True):
        result[at : (at := at + length)] = timestep
    return torch.from_numpy(result)
