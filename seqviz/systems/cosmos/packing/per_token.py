"""A pack's tensors that have a value for each token, made in either of two ways that give the same bits.

`expanded` works on the layout's columns, so it suits any device and any `repeat`. `written` fills memory run by run,
and never builds the layout. That is several times as fast for a data loader's batch on the CPU.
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

_LONG_RUN = 2048
_COUNT = np.arange(2**18)
_Run = tuple[int, int, int, bool, float]  # its start, tokens and frames, whether it is noisy, and its timestep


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
    loss_mask: tuple[Tensor, Tensor, Tensor]  # labels, indexes and weights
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


def written(pack: Pack) -> PerToken:
    """For samples that are not repeated."""
    parts = pack.parts
    text_lens, sample_lens = [each.text_length for each in parts], [each.length for each in parts]
    positions, streams = _positions_and_streams(pack, max(text_lens, default=0))
    pieces: list[Iterable[int]] = []
    for sample, part in zip(pack.samples, parts, strict=True):
        if part.text_length:
            pieces += (part.before, sample.caption, part.after)
        if part.segments and (closing := part.segments[-1].ids):
            pieces.append(closing)

    # Each sample has two runs of text: its text split, and the token that closes it, if there is one.
    edges, text = offsets(sample_lens), np.zeros((2, len(parts), 2), np.int64)
    text[0, :, 0], text[0, :, 1], text[1, :, 0] = edges[:-1], edges[1:] - 1, text_lens
    if pack.options.include_end_of_generation_token:
        text[1, :, 1] = [bool(each.segments and each.segments[-1].ids) for each in parts]
    text_ids = np.fromiter(chain.from_iterable(pieces), np.int64, int(text[1].sum()))
    scored = ints([each.text_length and each.text_length - len(each.after) for each in parts])
    labels = text_ids[_ramps(offsets(text[1].ravel())[:-1:2] + 1, scored)]
    weights = np.ones(len(labels), np.float32)
    split_lens = [each for pair in zip(text_lens, map(sub, sample_lens, text_lens), strict=True) for each in pair]
    skips_text = pack.options.skip_text_tokens
    return PerToken(
        {
            "sequence_length": pack.length,
            "sample_lens": sample_lens,
            "split_lens": split_lens[1::2] if skips_text else split_lens,
            "attn_modes": (["full"] if skips_text else ["causal", "full"]) * len(parts),
        },
        torch.from_numpy(text_ids),
        torch.from_numpy(_ramps(text[0].ravel(), text[1].ravel())),
        torch.from_numpy(positions),
        (
            torch.from_numpy(labels),
            torch.from_numpy(_ramps(edges[:-1], scored)),
            torch.from_numpy(weights),
        ),
        {modality: _stream_tokens(runs) for modality, runs in streams.items()},
    )


def _positions_and_streams(pack: Pack, longest_text: int) -> tuple[NDArray[Any], dict[Modality, list[_Run]]]:
    dtype, rows = np.float32 if pack.float_positions else np.int64, 3 if pack.options.mrope else 1
    positions = _empty((rows, pack.length), dtype)
    text_times = frame_times(pack.text_placement, 0, longest_text).astype(dtype)
    times, space = positions[0], positions[1:]
    streams: dict[Modality, list[_Run]] = defaultdict(list)
    stop, mse = 0, Loss.MSE
    for part in pack.parts:
        start, stop = stop, stop + part.text_length
        positions[:, start:stop] = text_times[: stop - start]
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
                    space[:, start:stop].reshape(2, frames, area)[:] = _frame_grid(
                        height, width, placement.corner, dtype
                    )[:, None]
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
    """Runs that count up from each start. Long ones are written in one pass, and short ones without a loop."""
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
    """Adding to a kept count is quicker than `np.arange`."""
    return _COUNT[:length] if length <= len(_COUNT) else np.arange(length)


def _empty(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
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
