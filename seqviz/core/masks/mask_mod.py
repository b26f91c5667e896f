"""A FlexAttention mask_mod that reads tables of blocks. It needs only torch."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def mask_mod_from_tables(tables: Mapping[str, Any], device: str | torch.device = "cpu") -> MaskMod:
    """Make a mask_mod that looks each pair up in constant time.

    The queries and the keys are each cut into bands. A band of queries and a band of keys share one entry of the
    tables, which says which of their pairs are allowed. Entry 0 allows none.
    """
    table = {name: torch.as_tensor(values, dtype=torch.int64, device=device) for name, values in tables.items()}
    q_band = torch.repeat_interleave(table["q_band_lens"])
    key_band = torch.repeat_interleave(table["k_band_lens"])
    first, last, base = table["first"][q_band], table["last"][q_band], table["base"][q_band]
    diagonal = table["diagonal"]
    length = len(key_band)

    def entry_of(q: Tensor, k: Tensor) -> Tensor:
        band = key_band[k]
        return torch.where((first[q] <= band) & (band < last[q]), base[q] + band, 0)

    # These tables exist only in masks that have sliding windows, irregular tiles or neighbourhoods.
    floor, bitmap = table.get("floor"), table.get("bitmap")
    windowed = table["windowed"] > 0 if "windowed" in table else None
    windows = [] if windowed is None else _windows_per_token(table, length)
    tiles = [] if bitmap is None else [column.clone() for column in table["tiles"].T]
    words = table.get("words", diagonal)

    def mask_mod(batch: Tensor, head: Tensor, q: Tensor, k: Tensor) -> Tensor:
        entry = entry_of(q, k)
        allowed = k - q <= diagonal[entry]
        if floor is not None:
            allowed = allowed & (k - q >= floor[entry])
        if windowed is not None:
            outside = torch.zeros_like(entry, dtype=torch.bool)
            for coordinate, residue, lo, hi in windows:
                outside = outside | (coordinate[k] < lo[q]) | (coordinate[k] >= hi[q]) | (residue[k] != residue[q])
            allowed = allowed & ~(windowed[entry] & outside)
        if bitmap is not None:
            tile = bitmap[entry]
            start, height, width, stride, down, across = [column[tile] for column in tiles]
            bit = start + (q + down) % height * stride + (k + across) % width
            allowed = allowed & (torch.bitwise_right_shift(words[bit // 32], bit % 32) % 2 == 1)
        return allowed

    return mask_mod


def _windows_per_token(table: Mapping[str, Tensor], length: int) -> list[tuple[Tensor, ...]]:
    """For each axis: every token's coordinate, its residue under the dilation, and its window's bounds."""
    start, stop, origin, grid = table["runs"].T
    run = torch.repeat_interleave(stop - start)
    token = torch.arange(len(run), device=run.device) + (stop - (stop - start).cumsum(0))[run]
    place = token - origin[run]
    windows = []
    for axis in (2, 1, 0):
        size, dilation, bounds = table["axes"][grid[run], axis].T
        place, x = place // size, place % size
        columns = (x, x % dilation, table["lo"][bounds + x], table["hi"][bounds + x])
        windows.append(tuple(token.new_zeros(length).index_put_((token,), column) for column in columns))
    return windows
