"""Make a pack's per-token tensors, in either of two ways that give the same bits.

`expand_on_device` works on the layout's columns, so it suits any device and any `repeat`. `write_on_cpu` fills memory
run by run and never builds the layout, which is several times as fast for a data loader's batch.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from operator import sub
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqviz.core.batch import split_fields
from seqviz.core.layout import Loss, Modality
from seqviz.core.layout.tensors import Expander
from seqviz.core.run_lengths import Bools, Ints, ints, offsets
from seqviz.systems.cosmos.packing.clocks import frame_time, frame_times
from seqviz.systems.cosmos.packing.packer import Pack

_LONG_RUN = 2048  # from this mean length on, a loop over runs is quicker than np.repeat
_COUNT = np.arange(2**18)
_Run = tuple[int, int, int, bool, float]  # its start, tokens and frames, whether it is noisy, and its timestep


class StreamTokens(NamedTuple):
    """Where one modality's tokens lie, and which of them are noisy."""

    sequence_indexes: Tensor
    mse_loss_indexes: Tensor
    timesteps: Tensor
    noisy: Bools  # for each frame


class PerToken(NamedTuple):
    splits: dict[str, Any]  # sequence_length, sample_lens, split_lens and attn_modes
    text_ids: Tensor
    text_indexes: Tensor
    positions: Tensor  # [1 or 3, N]
    loss_mask: tuple[Tensor, Tensor, Tensor]  # labels, indexes and weights
    streams: dict[Modality, StreamTokens]


def expand_on_device(pack: Pack, device: torch.device) -> PerToken:
    """Expand the layout's table of segments into tensors on `device`."""
    layout, expand = pack.layout, Expander(pack.layout, device)
    table = layout.segments
    text_segments = np.flatnonzero(table.modality == Modality.TEXT)
    text_ids = expand.ids(text_segments)

    # A token's label is the next text token, which its split always has.
    loss_segments = np.flatnonzero(table.loss == Loss.CROSS_ENTROPY)
    starts_in_text = offsets(table.length[text_segments])[np.searchsorted(text_segments, loss_segments)]
    labels = text_ids.index_select(0, expand.ramps(starts_in_text + 1, table.length[loss_segments]))

    streams = {}
    for modality in layout.modality_counts.keys() - {Modality.TEXT}:
        segments = np.flatnonzero(table.modality == modality)
        is_noisy = table.loss[segments] == Loss.MSE
        frames = table.length[segments] // (table.height[segments] * table.width[segments])
        streams[modality] = StreamTokens(
            sequence_indexes=expand.indexes(segments),
            mse_loss_indexes=expand.indexes(segments[is_noisy]),
            timesteps=expand.floats(table.timestep, segments[is_noisy]),
            noisy=np.repeat(is_noisy, frames),
        )
    return PerToken(
        splits=split_fields(layout),
        text_ids=text_ids,
        text_indexes=expand.indexes(text_segments),
        positions=expand.positions(),
        loss_mask=(labels, expand.indexes(loss_segments), expand.floats(table.weight, loss_segments)),
        streams=streams,
    )


def write_on_cpu(pack: Pack) -> PerToken:
    """Write the tensors straight from the samples' parts. No sample may be repeated."""
    parts = pack.parts
    text_lens = [part.text_length for part in parts]
    sample_lens = [part.length for part in parts]
    positions, streams = _positions_and_streams(pack, max(text_lens, default=0))
    id_pieces: list[Iterable[int]] = []
    for sample, part in zip(pack.samples, parts, strict=True):
        if part.text_length:
            id_pieces += (part.before, sample.caption, part.after)
        if part.segments and (closing := part.segments[-1].ids):
            id_pieces.append(closing)

    # Each sample has two runs of text: its text split, and its closing token, which may have length 0.
    sample_offsets = offsets(sample_lens)
    run_starts = np.empty(2 * len(parts), np.int64)
    run_starts[0::2] = sample_offsets[:-1]
    run_starts[1::2] = sample_offsets[1:] - 1
    run_lens = np.zeros(2 * len(parts), np.int64)
    run_lens[0::2] = text_lens
    if pack.options.include_end_of_generation_token:
        run_lens[1::2] = [bool(part.segments and part.segments[-1].ids) for part in parts]
    text_ids = np.fromiter(chain.from_iterable(id_pieces), np.int64, int(run_lens.sum()))

    # BOS and the caption carry loss, and each one's label is the next text token.
    loss_lens = ints([part.text_length - len(part.after) if part.text_length else 0 for part in parts])
    starts_in_text = offsets(run_lens)[:-1:2]
    labels = text_ids[_ramps(starts_in_text + 1, loss_lens)]
    loss_indexes = _ramps(sample_offsets[:-1], loss_lens)
    weights = np.ones(len(labels), np.float32)

    generation_lens = map(sub, sample_lens, text_lens)
    if pack.options.skip_text_tokens:
        split_lens, modes = list(generation_lens), ["full"]
    else:
        split_lens = list(chain.from_iterable(zip(text_lens, generation_lens, strict=True)))
        modes = ["causal", "full"]
    return PerToken(
        splits={
            "sequence_length": pack.length,
            "sample_lens": sample_lens,
            "split_lens": split_lens,
            "attn_modes": modes * len(parts),
        },
        text_ids=torch.from_numpy(text_ids),
        text_indexes=torch.from_numpy(_ramps(run_starts, run_lens)),
        positions=torch.from_numpy(positions),
        loss_mask=(torch.from_numpy(labels), torch.from_numpy(loss_indexes), torch.from_numpy(weights)),
        streams={modality: _stream_tokens(runs) for modality, runs in streams.items()},
    )


def _positions_and_streams(pack: Pack, longest_text: int) -> tuple[NDArray[Any], dict[Modality, list[_Run]]]:
    """Write the [1 or 3, N] positions and, in the same pass over the segments, collect each modality's runs."""
    dtype = np.float32 if pack.float_positions else np.int64
    rows = 3 if pack.options.mrope else 1
    positions = _empty((rows, pack.length), dtype)
    text_times = frame_times(pack.text_placement, 0, longest_text).astype(dtype)
    times, space = positions[0], positions[1:]  # [N] and [0 or 2, N]
    streams: dict[Modality, list[_Run]] = defaultdict(list)
    stop, mse = 0, Loss.MSE
    for part in pack.parts:
        start, stop = stop, stop + part.text_length
        positions[:, start:stop] = text_times[: stop - start]
        # In this hot loop, unpacking a Segment is quicker than reading its attributes.
        for kind, length, placement, _, first, height, width, loss, timestep, _, ids, _ in part.segments:
            start, stop, area = stop, stop + length, height * width
            frames = length // area
            if placement.diagonal and frames == 1:  # the closing token, or a frame in a pack with one position row
                positions[:, start:stop] = frame_time(placement, first // area)
            elif frames == 1:
                times[start:stop] = frame_time(placement, first // area)
                space[:, start:stop] = _frame_grid(height, width, placement.corner, dtype)
            else:
                times[start:stop].reshape(frames, area).T[:] = frame_times(placement, first // area, frames)
                if rows == 3:
                    grid = _frame_grid(height, width, placement.corner, dtype)
                    space[:, start:stop].reshape(2, frames, area)[:] = grid[:, None]
            if ids is None and length:
                streams[kind.modality].append((start, length, frames, loss is mse, timestep))
    return positions, streams


def _stream_tokens(runs: list[_Run]) -> StreamTokens:
    *columns, timesteps = zip(*runs, strict=True)
    starts, lengths, frames, noisy = np.array(columns, np.int64)
    noisy = noisy.astype(bool)
    indexes = _ramps(starts, lengths)
    noisy_indexes = indexes.copy() if noisy.all() else _ramps(starts[noisy], lengths[noisy])
    return StreamTokens(
        torch.from_numpy(indexes),
        torch.from_numpy(noisy_indexes),
        torch.from_numpy(np.array(timesteps, np.float32)[noisy].repeat(lengths[noisy])),
        noisy.repeat(frames),
    )


def _ramps(starts: Ints, lengths: Ints) -> Ints:
    """Count up from each start: starts `[10, 20]` and lengths `[3, 2]` give `[10, 11, 12, 20, 21]`.

    Short runs are made without a loop. Long ones are written run by run, which passes over the memory only once.
    """
    if len(starts) == 1:
        return _counting(int(lengths[0])) + starts[0]
    stops = lengths.cumsum()
    if not len(stops) or stops[-1] < _LONG_RUN * len(stops):
        result = (starts - stops + lengths).repeat(lengths)
        result += _counting(len(result))
        return result
    result, count = _empty((stops[-1],), np.int64), _counting(int(lengths.max()))
    for start, length, stop in zip(starts.tolist(), lengths.tolist(), stops.tolist(), strict=True):
        np.add(count[:length], start, out=result[stop - length : stop])
    return result


def _counting(length: int) -> Ints:
    """Return `np.arange(length)`, as a view of a shared array where that is long enough. Do not write to it."""
    return _COUNT[:length] if length <= len(_COUNT) else np.arange(length)


def _empty(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Return an uninitialised int64 or float32 array whose memory torch allocated."""
    return torch.empty(shape, dtype=torch.int64 if dtype is np.int64 else torch.float32).numpy()


def _frame_grid(height: int, width: int, corner: int, dtype: Any) -> NDArray[Any]:
    """[2, height · width]: the row and column of each token in a frame, counted from `corner`."""
    if corner:
        # Add as integers, so that float32 rounds a large corner only once.
        return _rows_and_columns(height, width, np.int64) + corner
    return _rows_and_columns(height, width, dtype)


@lru_cache(maxsize=64)
def _rows_and_columns(height: int, width: int, dtype: Any) -> NDArray[Any]:
    """Kept between batches, since a dataset has few resolutions however its samples differ."""
    return np.indices((height, width), dtype).reshape(2, -1)
