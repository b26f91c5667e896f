"""Comparing two batches token by token: where each field, such as the label or the position, first differs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from seqviz.analysis.compare.matching import Matching
from seqviz.core.batch import Batch
from seqviz.core.layout import Layout, Loss, Modality, Mode, Tokens
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.rotary import AXES
from seqviz.core.layout.table import NO_ID
from seqviz.core.layout.view import made_up_id_flags
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.run_lengths import Bools, Ints, expand_runs, find_run, indexes_to_flags
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.fields import Array

_Field = tuple[str, Array, Array, Bools | bool, Callable[[Any], str]]
"""Its name, both sides' values, where they can be compared, and how a value is spelt."""


@dataclass(frozen=True)
class FieldDifference:
    """The first token at which one field differs."""

    field: str
    index: int  # on A's flat axis
    in_a: str
    in_b: str
    count: int  # of tokens that differ in this field


@dataclass(frozen=True, eq=False)
class _Side:
    """One batch's matched tokens."""

    batch: Batch
    index: Ints

    @property
    def layout(self) -> Layout:
        return self.batch.layout

    @cached_property
    def tokens(self) -> Tokens:
        return self.layout.tokens(self.index)

    @cached_property
    def rows(self) -> Ints:
        return find_run(self.layout.row_offsets[:-1], self.index)

    def column(self, name: str) -> Array:
        return getattr(self.layout.segments, name)[self.tokens.segment]

    def starts(self, tokens: Ints) -> Bools:
        return indexes_to_flags(tokens[tokens < self.layout.length], self.layout.length)[self.index]

    def sample_starts(self) -> Bools:
        return self.starts(self.layout.samples.starts)

    def keys_seen(self) -> Ints:
        return keys_per_query(self.batch.mask())[self.index]


def field_differences(batch_a: Batch, batch_b: Batch, matching: Matching) -> Iterator[FieldDifference]:
    """One for each field that differs. Fields that A lacks, and ids that B only stands in for, are passed over."""
    length, runs = batch_a.view.length, matching.runs
    run, place = expand_runs(np.clip(length - runs.a, 0, runs.length))
    a, b = _Side(batch_a, runs.a[run] + place), _Side(batch_b, runs.b[run] + place)
    for field, in_a, in_b, comparable, as_text in _fields(a, b):
        if field in ("loss weight", "timestep"):
            same = np.isclose(in_a, in_b, rtol=1e-6, atol=0, equal_nan=True)
        else:
            same = in_a == in_b
        differing = np.flatnonzero(comparable & ~same)
        if len(differing):
            first = differing[0]
            yield FieldDifference(
                field, int(a.index[first]), as_text(in_a[first]), as_text(in_b[first]), len(differing)
            )
    unmatched = length + batch_b.layout.length - 2 * len(a.index)
    if unmatched:
        index = int(np.setdiff1d(np.arange(length), a.index).min(initial=length - 1))
        yield FieldDifference("length", index, f"{length:,} tokens", f"{batch_b.layout.length:,} tokens", unmatched)


def _fields(a: _Side, b: _Side) -> Iterator[_Field]:
    view, columns = a.batch.view, a.batch.part(DumpColumns)
    yours, ours = a.column("modality"), b.column("modality")
    real = (yours != Modality.PADDING) & (ours != Modality.PADDING)
    yield "row", a.rows, b.rows, real, str
    slots = [side.index - side.layout.row_offsets[side.rows] for side in (a, b)]
    yield "place in the row", slots[0], slots[1], real, str
    # A dump of rows cannot tell audio placeholders from text, nor a config of splits text from anything.
    told = real & bool(view.media) & (ours != Modality.TOKENS)
    # Nor can it tell padding without a mask or the pad's id.
    told |= ~real & bool(
        view.padding.any() or (columns and columns.key_mask) or not a.batch.model_config.lacks("pad_token_id")
    )
    yield "modality", yours, ours, told, lambda code: Modality(code).label
    yield "sample start", a.sample_starts(), b.sample_starts(), real, _start
    if view.splits:
        yield "split start", a.starts(a.layout.splits.start), b.starts(b.layout.splits.start), real, _start
        yours, ours = (side.layout.splits.mode[side.column("split")] for side in (a, b))
        yield "attention mode", yours, ours, real, lambda code: Mode(code).label
    made_up = made_up_id_flags(b.layout)
    if view.ids is not None:
        ids = b.layout.token_ids(b.tokens)
        yield "token id", view.ids[a.index], ids, real & ~made_up[b.index] & (ids != NO_ID), str
    if view.positions:
        yours, ours = view.positions.values[:, a.index], b.layout.positions(b.tokens)
        if len(yours) != len(ours):
            yield "position rows", np.full(len(real), len(yours)), np.full(len(real), len(ours)), True, str
        for name, own, other in zip(AXES, yours, ours, strict=False):
            yield "position" if len(yours) == 1 else f"{name} position", own, other, real, str
    yield from _loss_fields(a, b, real, np.roll(made_up, -1)[b.index])
    own_values, other_values = a.batch.token_values(), b.batch.token_values()
    for name in own_values.keys() & other_values.keys():
        yours, ours = own_values[name][a.index], other_values[name][b.index]
        yield name, yours, ours, (yours != NO_ID) & (ours != NO_ID), str
    if columns is None or columns.full_mask or columns.kernel:
        yield "keys seen", a.keys_seen(), b.keys_seen(), real, "{:,}".format


def _loss_fields(a: _Side, b: _Side, real: Bools, made_up: Bools) -> Iterator[_Field]:
    view = a.batch.view
    if view.targets is not None or view.denoised is not None:
        yield "loss", a.column("loss"), b.column("loss"), real, lambda code: Loss(code).label
    both = a.column("loss") == b.column("loss")
    if view.targets is not None:
        scored = both & (view.targets[a.index] != IGNORE)
        yield "label", view.targets[a.index], b.layout.token_labels(b.tokens), scored & ~made_up, str
        if (columns := a.batch.part(DumpColumns)) is None or columns.weights is not None:
            yield "loss weight", a.column("weight"), b.column("weight"), scored, "{:.7g}".format
    timed = both & ~np.isnan(a.column("timestep")) & ~np.isnan(b.column("timestep"))
    yield "timestep", a.column("timestep"), b.column("timestep"), timed, "{:.7g}".format


def _start(starts: bool) -> str:
    return "a start" if starts else "no start"
