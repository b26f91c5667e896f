"""Laying a scene's attention calls on one square, once the order of its tokens is known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from seqviz.core.batch import Layer
from seqviz.core.masks import Blocks, Mask
from seqviz.core.masks.algebra import intersection, move_tokens
from seqviz.core.run_lengths import Floats, Ints, run_starts
from seqviz.tracing.kernels import union
from seqviz.tracing.recorder.scenes import Rectangle, Scene, TokenRows, content_of
from seqviz.tracing.rotary import widened

NOWHERE = -1
_PARTLY_PLACED = "some of its attention could not be placed, and only the rest is drawn"


def counted_within(groups: Ints) -> Ints:
    """Count how often each value has come before: `[5, 5, 7, 5]` gives `[0, 1, 0, 2]`."""
    order = np.argsort(groups, kind="stable")
    counts = np.empty_like(groups)
    counts[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return counts


@dataclass(eq=False)
class SceneLayer:
    """All that one layer of the model did in a scene. In a generation, that is one call for each step."""

    name: str
    rectangles: dict[Rectangle, None]
    problems: list[str]


def layers_of(scene: Scene) -> list[SceneLayer]:
    """In the order of their first calls. A layer that one pass calls twice, as under shared weights, counts twice."""
    layers: dict[tuple[str, int], SceneLayer] = {}
    for one_pass in scene.passes:
        for call in one_pass.layers:
            layer = layers.setdefault((call.name, call.turn), SceneLayer(call.name, {}, []))
            layer.rectangles.update(dict.fromkeys(call.rectangles))
            layer.problems += call.problems
    return list(layers.values())


class Square:
    """The axis on which all tokens lie. `labels` has each token's label, in the axis' order."""

    def __init__(self, labels: Ints) -> None:
        self.labels, self.length = labels, len(labels)
        self._order = np.argsort(labels)
        self._sorted = labels[self._order]
        self._placed: dict[tuple[Rectangle, ...], Blocks] = {}

    def places(self, labels: Ints) -> Ints:
        """Where these tokens lie, or NOWHERE for a label that is no token."""
        rank = np.minimum(np.searchsorted(self._sorted, labels), self.length - 1)
        return np.where(self._sorted[rank] == labels, self._order[rank], NOWHERE)

    def blocks(self, layer: SceneLayer) -> Blocks:
        """A layer's mask: the union of its calls. Layers with equal calls get the same object."""
        rectangles = tuple(layer.rectangles)
        if rectangles not in self._placed:
            self._placed[rectangles] = self._union([piece for call in rectangles for piece in self._pieces(call)])
        return self._placed[rectangles]

    def positions(self, scene: Scene) -> Floats | None:
        """[axes, tokens], with NaN for a token that has none. A token keeps the first position that it was given."""
        seen = [entry for one_pass in scene.passes for entry in one_pass.positions.items()]
        if not seen:
            return None
        axes = max(len(values) for _, values in seen)
        positions = np.full((axes, self.length), np.nan)
        for tokens, values in reversed(seen):
            places, flat = self.places(tokens.labels().ravel()), widened(values, axes).reshape(axes, -1)
            is_known = ~np.isnan(flat).all(0) & (places != NOWHERE)
            positions[:, places[is_known]] = flat[:, is_known]
        return positions

    def _pieces(self, call: Rectangle) -> list["_Piece"]:
        """The call as pieces whose blocks do not overlap: usually one."""
        queries, keys = self.places(call.queries.labels()), self.places(call.keys.labels())
        masks = call.masks * len(queries) if len(call.masks) == 1 else call.masks
        # Heads that are folded into the batch repeat a row.
        rows = list(
            {(queries[row].tobytes(), keys[row].tobytes(), masks[row]): row for row in range(len(masks))}.values()
        )
        queries, keys, masks = queries[rows], keys[rows], tuple(masks[row] for row in rows)
        # A token that is a query several times goes into as many pieces.
        turn = np.where(queries == NOWHERE, NOWHERE, counted_within(queries.ravel()).reshape(queries.shape))
        pieces = {}
        for number in range(int(turn.max()) + 1):
            blocks = self._moved(np.where(turn == number, queries, NOWHERE), keys, masks)
            pieces[content_of(blocks)] = _Piece(blocks, queries[turn == number])
        return list(pieces.values())

    def _moved(self, queries: Ints, keys: Ints, masks: tuple[Blocks, ...]) -> Blocks:
        """Move each row's mask to where its queries and keys lie.

        `move_tokens` moves queries and keys alike. So the keys are first put after all queries, both in the call and
        on the square, and are brought back at the end.
        """
        query_count, key_count = queries.shape[1], keys.shape[1]
        joined = Blocks.join(
            *(mask.shifted(row * query_count, queries.size + row * key_count) for row, mask in enumerate(masks))
        )
        targets = np.concatenate([queries.ravel(), np.where(keys == NOWHERE, NOWHERE, keys + self.length).ravel()])
        first = run_starts(targets - np.arange(len(targets)), targets == NOWHERE)
        lengths, is_token = np.diff(first, append=len(targets)), targets[first] != NOWHERE
        return move_tokens(joined, first[is_token], lengths[is_token], targets[first][is_token]).shifted(
            0, -self.length
        )

    def _union(self, pieces: list["_Piece"]) -> Blocks:
        disjoint: list[Blocks] = []
        overlapping: list[Blocks] = []
        owner = np.full(self.length, NOWHERE)  # for each query, the last of `disjoint` that has it
        earlier: list[set[int]] = []  # for each of `disjoint`, itself and those before it that may share a query
        for piece in pieces:
            owners = np.unique(owner[piece.queries])
            sharing = {number for last in owners[owners != NOWHERE] for number in earlier[last]}
            if any(len(intersection(piece.blocks, disjoint[number])) for number in sharing):
                overlapping.append(piece.blocks)
                continue
            owner[piece.queries] = len(disjoint)
            earlier.append(sharing | {len(disjoint)})
            disjoint.append(piece.blocks)
        return union([Blocks.join(*disjoint), *overlapping], self.length)


@dataclass(frozen=True, eq=False)
class _Piece:
    blocks: Blocks
    queries: Ints


@dataclass(frozen=True, eq=False)
class SceneCalls:
    """The distinct calls of a scene, and the tokens that they have."""

    scene: Scene

    @cached_property
    def layers(self) -> list[SceneLayer]:
        return layers_of(self.scene)

    @cached_property
    def sides(self) -> list[tuple[TokenRows, TokenRows]]:
        """The queries and keys of each distinct call, in the order in which they were last made."""
        calls = [call for one_pass in self.scene.passes for layer in one_pass.layers for call in layer.rectangles]
        return list({(call.queries, call.keys): None for call in reversed(calls)})[::-1]

    @cached_property
    def queries(self) -> Ints:
        """The sorted labels of all tokens that are ever a query."""
        return np.unique(np.concatenate([queries.labels().ravel() for queries, _ in self.sides]))

    @cached_property
    def tokens(self) -> Ints:
        """The sorted labels of all tokens."""
        labels = self.queries
        for keys in {keys for _, keys in self.sides}:
            labels = np.union1d(labels, keys.labels())
        return labels[labels > 0]


def batch_layers(
    layers: Sequence[SceneLayer], square: Square, names: Sequence[str], length: int | None = None
) -> tuple[Layer, ...]:
    """Make a batch's layers. Those that are alike become one value.

    Args:
        layers: What the model's layers did.
        square: Where the tokens lie.
        names: The config's `layer_types`.
        length: That of the masks, if the layout goes on after the square's tokens.
    """
    shared: dict[Any, Layer] = {}
    result = []
    for number, layer in enumerate(layers):
        blocks, every_head = square.blocks(layer), None
        name = names[number] if len(names) == len(layers) else _list_name(layer.name)
        value = Layer(partial(Mask, length or square.length, blocks), "measured", name=name)
        if any(call.every_head for call in layer.rectangles):
            calls = [replace(call, masks=call.every_head or call.masks) for call in layer.rectangles]
            every_head = square.blocks(replace(layer, rectangles=dict.fromkeys(calls)))
            value = replace(value, make_every_head=partial(Mask, length or square.length, every_head))
        if layer.problems:
            value = replace(value, basis="assumed", assumption=_PARTLY_PLACED)
        key = name, value.basis, content_of(blocks), None if every_head is None else content_of(every_head)
        result.append(shared.setdefault(key, value))
    return tuple(result)


def _list_name(path: str) -> str:
    """`encoder.block` for `encoder.block.3`."""
    return ".".join(part for part in path.split(".") if not part.isdigit())
