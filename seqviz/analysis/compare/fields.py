"""Comparing two batches token by token: where each field, such as the label or the position, first differs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from seqviz.analysis.compare.matching import Matching
from seqviz.core.batch import Batch
from seqviz.core.layout import Layout, Loss, Modality, Mode, Tokens
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.rotary import axis_names
from seqviz.core.layout.table import NO_ID
from seqviz.core.layout.view import made_up_id_flags
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.run_lengths import Bools, Ints, expand_runs, find_run, indexes_to_flags
from seqviz.formats.dumps.columns import DumpColumns
from seqviz.formats.dumps.fields import Array


class _Field(NamedTuple):
    """One property of the matched tokens, with its values on both sides."""

    name: str
    in_a: Array
    in_b: Array
    comparable: Bools | bool  # the tokens at which a difference counts
    format_value: Callable[[Any], str] = str
    is_float: bool = False  # whether rounding errors are tolerated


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

    def place_in_row(self) -> Ints:
        return self.index - self.layout.row_offsets[self.rows]

    def attention_modes(self) -> Ints:
        return self.layout.splits.mode[self.column("split")]

    def column(self, name: str) -> Array:
        """Return a column of the segment table, with one value for each token."""
        return getattr(self.layout.segments, name)[self.tokens.segment]

    def starts(self, tokens: Ints) -> Bools:
        """Flag the matched tokens that are among these."""
        return indexes_to_flags(tokens[tokens < self.layout.length], self.layout.length)[self.index]

    def sample_starts(self) -> Bools:
        return self.starts(self.layout.samples.starts)

    def keys_seen(self) -> Ints:
        return keys_per_query(self.batch.mask())[self.index]


def field_differences(batch_a: Batch, batch_b: Batch, matching: Matching) -> Iterator[FieldDifference]:
    """Yield the first difference in each field that has one. Typically A is a dump and B is packed from a config.

    Fields that A lacks are skipped, and so are ids that B made up because its config gives only a length.
    """
    a_length, b_length, runs = batch_a.view.length, batch_b.layout.length, matching.runs
    run, offset = expand_runs(np.clip(a_length - runs.a, 0, runs.length))
    a, b = _Side(batch_a, runs.a[run] + offset), _Side(batch_b, runs.b[run] + offset)
    for field in _fields(a, b):
        if field.is_float:
            same = np.isclose(field.in_a, field.in_b, rtol=1e-6, atol=0, equal_nan=True)
        else:
            same = field.in_a == field.in_b
        differing = np.flatnonzero(field.comparable & ~same)
        if len(differing):
            first = differing[0]
            in_a, in_b = field.format_value(field.in_a[first]), field.format_value(field.in_b[first])
            yield FieldDifference(field.name, int(a.index[first]), in_a, in_b, len(differing))
    unmatched = a_length + b_length - 2 * len(a.index)
    if unmatched:
        index = int(np.setdiff1d(np.arange(a_length), a.index).min(initial=a_length - 1))
        yield FieldDifference("length", index, f"{a_length:,} tokens", f"{b_length:,} tokens", unmatched)


def _fields(a: _Side, b: _Side) -> Iterator[_Field]:
    """Yield every field that A states."""
    view, columns = a.batch.view, a.batch.part(DumpColumns)
    real = (a.column("modality") != Modality.PADDING) & (b.column("modality") != Modality.PADDING)
    yield _Field("row", a.rows, b.rows, real)
    yield _Field("place in the row", a.place_in_row(), b.place_in_row(), real)
    yield _modality_field(a, b, real)
    yield _Field("sample start", a.sample_starts(), b.sample_starts(), real, _format_start)
    # A recording's splits are only its streams, and it has a loss only where the model was given labels.
    recordings = [side.layout for side in (a, b) if side.batch.traits.streams]
    if view.splits and not recordings:
        a_starts, b_starts = a.starts(a.layout.splits.start), b.starts(b.layout.splits.start)
        yield _Field("split start", a_starts, b_starts, real, _format_start)
        yield _Field("attention mode", a.attention_modes(), b.attention_modes(), real, lambda code: Mode(code).label)

    made_up_ids = made_up_id_flags(b.layout)
    if view.ids is not None:
        b_ids = b.layout.token_ids(b.tokens)
        yield _Field("token id", view.ids[a.index], b_ids, real & ~made_up_ids[b.index] & (b_ids != NO_ID))
    if view.positions:
        yield from _position_fields(view.positions.values[:, a.index], b.layout.positions(b.tokens), real)
    if all(layout.loss_count for layout in recordings):
        # A label is the next token's id.
        yield from _loss_fields(a, b, real, made_up_labels=np.roll(made_up_ids, -1)[b.index])

    a_values, b_values = a.batch.token_values(), b.batch.token_values()
    for name in a_values.keys() & b_values.keys():
        in_a, in_b = a_values[name][a.index], b_values[name][b.index]
        yield _Field(name, in_a, in_b, (in_a != NO_ID) & (in_b != NO_ID))
    if columns is None or columns.full_mask or columns.kernel:
        yield _Field("keys seen", a.keys_seen(), b.keys_seen(), real, "{:,}".format)


def _modality_field(a: _Side, b: _Side, real: Bools) -> _Field:
    view, columns = a.batch.view, a.batch.part(DumpColumns)
    in_a, in_b = a.column("modality"), b.column("modality")
    # A dump without media cannot tell audio placeholders from text, and a config of bare splits names no modality.
    comparable = real & bool(view.media) & (in_b != Modality.TOKENS)
    # A dump can tell padding only by a mask or by the pad token's id.
    if view.padding.any() or (columns and columns.key_mask) or not a.batch.model_config.lacks("pad_token_id"):
        comparable |= ~real
    return _Field("modality", in_a, in_b, comparable, lambda code: Modality(code).label)


def _position_fields(in_a: Array, in_b: Array, real: Bools) -> Iterator[_Field]:
    """Yield one field for each row of the positions, which are [axes, matched tokens]."""
    if len(in_a) != len(in_b):
        yield _Field("position rows", np.full(len(real), len(in_a)), np.full(len(real), len(in_b)), True)
    for axis, a_row, b_row in zip(axis_names(len(in_a)), in_a, in_b, strict=False):
        name = "position" if len(in_a) == 1 else f"{axis} position"
        yield _Field(name, a_row, b_row, real)


def _loss_fields(a: _Side, b: _Side, real: Bools, made_up_labels: Bools) -> Iterator[_Field]:
    view, columns = a.batch.view, a.batch.part(DumpColumns)
    if view.targets is not None or view.denoised is not None:
        yield _Field("loss", a.column("loss"), b.column("loss"), real, lambda code: Loss(code).label)
    same_loss = a.column("loss") == b.column("loss")
    if view.targets is not None:
        has_label = same_loss & (view.targets[a.index] != IGNORE)
        yield _Field("label", view.targets[a.index], b.layout.token_labels(b.tokens), has_label & ~made_up_labels)
        if columns is None or columns.weights is not None:
            a_weights, b_weights = a.column("weight"), b.column("weight")
            yield _Field("loss weight", a_weights, b_weights, has_label, "{:.7g}".format, is_float=True)
    a_timesteps, b_timesteps = a.column("timestep"), b.column("timestep")
    has_timestep = same_loss & ~np.isnan(a_timesteps) & ~np.isnan(b_timesteps)
    yield _Field("timestep", a_timesteps, b_timesteps, has_timestep, "{:.7g}".format, is_float=True)


def _format_start(is_start: bool) -> str:
    return "a start" if is_start else "no start"
