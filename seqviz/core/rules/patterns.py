"""Storing a rectangle that a rule allows only in part: as a band, as windows on a grid, or as a shared bitmap."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from seqviz.core.masks.bitmaps import TILE, packed
from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.masks.tiling import Tiler
from seqviz.core.masks.windows import Grid, Window
from seqviz.core.rules.bounds import RectangleBounds
from seqviz.core.rules.expression import COMPARISONS, Node
from seqviz.core.rules.features import Feature, PreparedRule
from seqviz.core.run_lengths import Bools, Ints, expand_runs, ints, offsets

_AXES = ("frames", "rows", "columns")
_LONGEST_AXIS = 2048
_PAIRS_AT_ONCE = 2**18


def as_bands(rule: PreparedRule, rectangles: Blocks) -> tuple[Blocks, Bools]:
    """Solve rectangles in which the rule is the same along each diagonal, by evaluating one pair of each diagonal.

    Returns:
        The blocks, and which rectangles they settle: those whose allowed diagonals are one run, or none.
    """
    diagonals = rectangles.q1 - rectangles.q0 + rectangles.k1 - rectangles.k0 - 1
    rule.budget.spend(int(diagonals.sum()) * (40 + 4 * rule.size), rule.root)
    floor, diagonal, count = np.zeros((3, len(rectangles)), dtype=np.int64)
    group_of_rectangle = np.cumsum(diagonals) // _PAIRS_AT_ONCE
    for group in np.split(np.arange(len(rectangles)), np.flatnonzero(np.diff(group_of_rectangle)) + 1):
        member, place = expand_runs(diagonals[group])
        which = group[member]
        offset = (rectangles.k0 - rectangles.q1 + 1)[which] + place  # k − q
        q = np.maximum(rectangles.q0[which], rectangles.k0[which] - offset)
        allowed = rule.allows(rectangles, which, q, q + offset)
        starts, beyond = offsets(diagonals[group])[:-1], rule.layout.length
        floor[group] = np.minimum.reduceat(np.where(allowed, offset, beyond), starts)
        diagonal[group] = np.maximum.reduceat(np.where(allowed, offset, -beyond), starts)
        count[group] = np.add.reduceat(allowed, starts, dtype=np.int64)
    is_band = count == diagonal - floor + 1
    bands = rectangles[is_band]
    blocks = Blocks.of(bands.q0, bands.q1, bands.k0, bands.k1, Reason.RULE, diagonal[is_band], floor[is_band])
    return blocks, is_band | (count == 0)


def as_windows(
    rule: PreparedRule, bounds: RectangleBounds, number: int, start: int, shape: tuple[int, ...]
) -> Grid | None:
    """Describe a clip's attention to itself as one window for each axis. Returns None if it is no such thing.

    Args:
        rule: The rule.
        bounds: Its bounds in some rectangles.
        number: Which of those rectangles is the clip's square.
        start: The clip's first token.
        shape: Its frames, rows and columns.
    """
    if max(shape) > _LONGEST_AXIS:
        return None
    tokens = start + np.arange(np.prod(shape)).reshape(shape)
    rule.budget.spend((10 * tokens.size + 4 * max(shape) ** 2 + 50_000) * rule.size, rule.root)
    lines = (tokens[:, 0, 0], tokens[0, :, 0], tokens[0, 0, :])
    tables = [np.ones((length, length), dtype=bool) for length in shape]
    for condition in _conditions_left(rule, rule.root, bounds, number):
        features = [feature for node in condition.walk() if (feature := rule.feature(node))]
        axes = {axis for feature in features for axis in range(3) if np.diff(feature.values[tokens], axis=axis).any()}
        if len(axes) != 1 or "base" in condition.inputs:
            return None
        axis = axes.pop()
        tables[axis] &= rule.values(condition, lines[axis][:, None], lines[axis]) != 0
    if tables[1].all() and tables[2].all():
        return None  # whole frames are plain rectangles, which every later step handles faster
    windows = [window for name, table in zip(_AXES, tables, strict=True) if (window := _window(name, table))]
    return Grid(tuple(windows)) if len(windows) == len(_AXES) else None


def _conditions_left(rule: PreparedRule, node: Node, bounds: RectangleBounds, number: int) -> Iterator[Node]:
    """Split a condition that is undecided in one rectangle into conditions that must all hold there."""
    if node.operation in ("and", "or") and not rule.feature(node):
        undecided = [operand for operand in node.operands if not bounds.of(operand).is_constant[number]]
        if node.operation == "and" or len(undecided) == 1:
            for operand in undecided:
                yield from _conditions_left(rule, operand, bounds, number)
            return
    yield node


def _window(name: str, allowed: Bools) -> Window | None:
    """Read a window off a table [queries, keys] of one axis. Returns None if it breaks what `Window` promises."""
    if not allowed.diagonal().all():
        return None
    query, key = np.nonzero(allowed)
    dilation = int(np.gcd.reduce(key - query)) or 1
    window = Window(name, ints(allowed.argmax(axis=1)), ints(len(allowed) - allowed[:, ::-1].argmax(axis=1)), dilation)
    never_falls = all((edge[dilation:] >= edge[:-dilation]).all() for edge in (window.lo, window.hi))
    return window if never_falls and np.array_equal(window.key_counts, allowed.sum(axis=1)) else None


def add_tiles(rule: PreparedRule, tiles: Blocks, tiler: Tiler) -> None:
    """Evaluate rectangles of at most TILE × TILE pair by pair. Those that are sure to be alike are evaluated once."""
    bounds = RectangleBounds(rule, tiles)
    height, width = tiles.q1 - tiles.q0, tiles.k1 - tiles.k0
    signature = _combined(height, width, _signature(rule, rule.root, tiles, bounds))
    _, examples = np.unique(signature, return_index=True)
    steps_for_a_pair = rule.size + (60 if tiles.gridded.any() else 2)
    rule.budget.spend(len(examples) * TILE * TILE * steps_for_a_pair, bounds.most_mixed_part())
    numbers = []
    tiles_at_once = _PAIRS_AT_ONCE // TILE**2
    for first in range(0, len(examples), tiles_at_once):
        which = examples[first : first + tiles_at_once, None, None]
        # A short tile repeats its last row and column, and so stays empty or full.
        q = np.minimum(tiles.q0[which] + np.arange(TILE)[:, None], tiles.q1[which] - 1)
        k = np.minimum(tiles.k0[which] + np.arange(TILE), tiles.k1[which] - 1)
        numbers.append(tiler.numbers(packed(rule.allows(tiles, which, q, k))))
    tiler.add(tiles.q0, tiles.q1, tiles.k0, tiles.k1, np.concatenate(numbers)[signature], Reason.RULE)


def _signature(rule: PreparedRule, node: Node, tiles: Blocks, bounds: RectangleBounds) -> Ints:
    """Number the tiles so that, among those of one size, the node has the same values in any with the same number."""
    interval = bounds.of(node)
    if interval.is_constant.all():
        return _combined(interval.low)
    if node.operation == "base":
        corner = tiles.k0 - tiles.q0
        diagonal, floor = np.minimum(tiles.diagonal - corner, TILE), np.maximum(tiles.floor - corner, -TILE)
        columns = [diagonal, floor, np.where(tiles.gridded, np.arange(len(tiles)), -1)]
    elif _is_sum(rule, node):
        # A sum is its value at the corner, plus what each of its terms has gained since.
        columns = [rule.values(node, tiles.q0, tiles.k0), *_term_shapes(rule, node, tiles)]
    elif node.operation in COMPARISONS and _is_sum(rule, difference := replace(node, operation="-", type="number")):
        columns = [rule.values(difference, tiles.q0, tiles.k0), *_term_shapes(rule, node, tiles)]
    elif feature := rule.feature(node):
        columns = [_shapes(feature, node, tiles)]
    else:
        columns = [_signature(rule, operand, tiles, bounds) for operand in node.operands]
    varying = np.where(interval.is_constant, -1, _combined(*columns))
    return _combined(varying, np.where(interval.is_constant, interval.low, 0))


def _is_sum(rule: PreparedRule, node: Node) -> bool:
    """Whether the node only adds and subtracts features and constants, all of them whole."""
    if rule.feature(node) or node.operation == "constant":
        return rule.is_whole(node)
    return node.operation in ("+", "-", "negate") and all(_is_sum(rule, operand) for operand in node.operands)


def _term_shapes(rule: PreparedRule, node: Node, tiles: Blocks) -> list[Ints]:
    if feature := rule.feature(node):
        return [_shapes(feature, node, tiles)]
    return [shapes for operand in node.operands for shapes in _term_shapes(rule, operand, tiles)]


def _shapes(feature: Feature, node: Node, tiles: Blocks) -> Ints:
    """Number the tiles by the feature's values along their side. Whole values are counted from the first."""
    start, stop = (tiles.q0, tiles.q1) if "q" in node.inputs else (tiles.k0, tiles.k1)
    sides, side_of_tile = np.unique(start * (TILE + 1) + stop - start, return_inverse=True)
    start, length = np.divmod(sides, TILE + 1)
    values = feature.values[start[:, None] + np.minimum(np.arange(TILE), length[:, None] - 1)]
    if feature.is_whole:
        values -= values[:, :1].copy()
    numbers: dict[bytes, int] = {}
    return ints([numbers.setdefault(side.tobytes(), len(numbers)) for side in values])[side_of_tile]


def _combined(*columns: np.ndarray) -> Ints:
    """Number the rows of these columns from 0, so that equal rows have equal numbers."""
    numbers = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        if (column != column[0]).any():
            values, codes = np.unique(column, return_inverse=True)
            numbers = np.unique(numbers * len(values) + codes, return_inverse=True)[1]
    return numbers
