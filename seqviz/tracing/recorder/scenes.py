"""What a recording keeps of its passes.

A *scene* is a group of passes that share tokens, and becomes one square. A denoising step is a scene of its own. An
encoder's pass, the prompt and all decode steps of a generation are one scene, since each reads tokens of the others.
Equal arrays and masks are kept once, so a pass that is like an earlier one costs a few references.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqviz.core.masks import Blocks
from seqviz.core.masks.bitmaps import Bitmaps
from seqviz.core.run_lengths import Floats, Ints, run_starts
from seqviz.tracing.recorder.sources import ELEMENT_BITS, Source

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Steps:
    """The differences between successive labels, run-length encoded. Consecutive tokens take one entry."""

    values: Ints
    counts: Ints
    shape: tuple[int, int]


@dataclass(frozen=True, slots=True)
class TokenRows:
    """The labels of a call's queries or keys."""

    first: int
    steps: Steps

    def labels(self) -> Ints:
        """[rows, tokens]."""
        steps = np.repeat(self.steps.values, self.steps.counts)
        return np.cumsum(np.append(self.first, steps)).reshape(self.steps.shape)


@dataclass(frozen=True, slots=True)
class Rectangle:
    """One attention call."""

    queries: TokenRows
    keys: TokenRows
    masks: tuple[Blocks, ...]  # for each row, or one for all; the pairs that any head allows
    every_head: tuple[Blocks, ...] | None = None  # those that all heads allow, if the heads differ


@dataclass(frozen=True, slots=True)
class Meeting:
    """Two tensors that were combined place by place, although they do not hold the same tokens."""

    own: TokenRows  # the tokens that the result has
    other: TokenRows
    is_token_by_token: bool  # false if one side was broadcast, as a timestep's scale is


@dataclass(eq=False)
class LayerCall:
    """One call of one of the model's layers."""

    name: str  # such as `blocks.3`
    turn: int  # how often the pass has called this layer before
    rectangles: list[Rectangle] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # sentences on the calls that could not be placed


@dataclass(eq=False)
class Pass:
    """One outermost call of the model, or of a part of it."""

    inputs: list[Source]
    side_inputs: dict[str, NDArray[Any]]  # copies of the small inputs that describe tokens: masks, labels, positions
    layers: list[LayerCall] = field(default_factory=list)
    positions: dict[TokenRows, Floats] = field(default_factory=dict)  # [axes, rows, tokens]; NaN where there is none
    attended: dict[Source, None] = field(default_factory=dict)  # in the order in which attention met them
    # The first place of each, by its means and whether it may join more than the parts of one sample's token.
    mixing: dict[tuple[str, bool], str] = field(default_factory=dict)
    meetings: dict[Meeting, str] = field(default_factory=dict)  # with the first place of each
    reads_edited_cache: bool = False


@dataclass(eq=False)
class Scene:
    passes: list[Pass] = field(default_factory=list)

    @property
    def sources(self) -> list[Source]:
        """Those whose tokens attention met, in that order."""
        return list({source: None for one_pass in self.passes for source in one_pass.attended})

    def without_repeats(self) -> "Scene":
        """Leave out each pass that reads the same earlier tokens as the pass before it, in the same way.

        So an action expert's denoising steps, which all read one prefix, are kept once. Generated ids always count.
        """
        first_use = {source: one_pass for one_pass in reversed(self.passes) for source in one_pass.attended}
        last_use = {source: one_pass for one_pass in self.passes for source in one_pass.attended}
        kept: list[Pass] = []
        previous: Hashable = None
        for one_pass in self.passes:
            new = [source for source in one_pass.attended if first_use[source] is one_pass]
            is_self_contained = all(source.ids is None and last_use[source] is one_pass for source in new)
            form = _form_of(one_pass, new) if is_self_contained else None
            if form is None or form != previous:
                kept.append(one_pass)
            previous = form
        return Scene(kept)

    def signature(self) -> Hashable:
        """Equal for two scenes that differ only in the values of their activations."""
        sources = self.sources
        base = min((source.first_label for source in sources), default=0)

        def relative(rows: TokenRows) -> Hashable:
            return rows.first - base, rows.steps

        def of_layer(layer: LayerCall) -> Hashable:
            calls = tuple(
                (relative(call.queries), relative(call.keys), call.masks, call.every_head) for call in layer.rectangles
            )
            return layer.name, calls, tuple(layer.problems)

        def of_pass(one_pass: Pass) -> Hashable:
            return (
                tuple(map(of_layer, one_pass.layers)),
                tuple((relative(meeting.own), relative(meeting.other)) for meeting in one_pass.meetings),
                tuple(one_pass.mixing),
                tuple((name, id(values)) for name, values in one_pass.side_inputs.items()),
                tuple(map(id, one_pass.positions.values())),
            )

        of_sources = tuple((s.name, s.shape, None if s.ids is None else s.ids.tobytes()) for s in sources)
        return of_sources, tuple(map(of_pass, self.passes))


def _form_of(one_pass: Pass, new: list[Source]) -> Hashable:
    """A pass's calls, with its new sources numbered from -1 downwards."""

    def renumbered(rows: TokenRows) -> bytes:
        labels = rows.labels()
        for place, source in enumerate(new, 1):
            labels[labels >> ELEMENT_BITS == source.number] -= (source.number + place) << ELEMENT_BITS
        return labels.tobytes()

    calls = dict.fromkeys(call for layer in one_pass.layers for call in layer.rectangles)
    return (
        tuple((renumbered(call.queries), renumbered(call.keys), call.masks) for call in calls),
        tuple((layer.name, *layer.problems) for layer in one_pass.layers),
        tuple(map(id, one_pass.positions.values())),
    )


class Store:
    """Returns the same object for equal values."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, value: T) -> T:
        return self._kept.setdefault(key, value)

    def array(self, values: NDArray[Any]) -> NDArray[Any]:
        return self._once((values.shape, values.dtype, values.tobytes()), values)

    def rows(self, labels: Ints) -> TokenRows:
        differences = np.diff(labels.ravel())
        starts = run_starts(differences)
        steps = Steps(differences[starts], np.diff(starts, append=len(differences)), (len(labels), labels.shape[1]))
        return TokenRows(
            int(labels.flat[0]), self._once((steps.shape, steps.values.tobytes(), starts.tobytes()), steps)
        )

    def blocks(self, blocks: Blocks) -> Blocks:
        return self._once(content_of(blocks), blocks)


def content_of(blocks: Blocks) -> Hashable:
    """Equal for two tables that hold the same blocks."""
    columns = tuple(getattr(blocks, column.name).tobytes() for column in fields(blocks) if column.name != "grids")
    return columns, tuple(_bits_of(grid) if isinstance(grid, Bitmaps) else grid for grid in blocks.grids)


def _bits_of(bitmaps: Bitmaps) -> Hashable:
    values = (getattr(bitmaps, column.name) for column in fields(bitmaps))
    return tuple(value.tobytes() if isinstance(value, np.ndarray) else value for value in values)
