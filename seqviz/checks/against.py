"""A dump beside the config that should give it: the user's packer against ours, token for token."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from seqviz.checks.cases import stand_ins
from seqviz.errors import SeqvizError
from seqviz.inputs.dumps import DumpBatch, bounds
from seqviz.inputs.dumps.batch import dump_of_batch, reading_of
from seqviz.inputs.dumps.boundaries import marked
from seqviz.inputs.dumps.fields import Array
from seqviz.inputs.dumps.keys import Reading
from seqviz.inputs.dumps.packed import scattered
from seqviz.inputs.dumps.tape import Tape
from seqviz.layout import Finding, Layout, Loss, Modality, Mode, Tokens
from seqviz.layout.naming import describe
from seqviz.layout.rotary import AXES
from seqviz.layout.table import NO_ID, NO_SAMPLE
from seqviz.packers.batch import Batch
from seqviz.runs import Bools, changes, ints, locate

RULE = "differs-from-config"


@dataclass(frozen=True)
class Difference:
    """The first token at which one field differs."""

    field: str
    row: int
    token: int  # in the row
    yours: str
    ours: str
    count: int  # of tokens that differ in this field
    meaning: str  # of the token, by the config

    def finding(self) -> Finding:
        return Finding(
            RULE,
            "error",
            f"{self.field} first differs at token {self.token:,} of row {self.row:,} ({self.meaning}): the dump has "
            f"{self.yours}, and the config gives {self.ours}. Tokens that differ: {self.count:,}.",
            "Mend the earliest difference first; later ones often follow from it.",
            self.row,
            (self.token,),
            "layout",
        )


@dataclass(frozen=True, eq=False)
class _Side:
    layout: Layout
    length: int

    @cached_property
    def tokens(self) -> Tokens:
        return self.layout.tokens(np.arange(self.length))

    def column(self, name: str) -> Array:
        return getattr(self.layout.segments, name)[self.tokens.segment]

    def rows(self) -> Array:
        return locate(self.layout.row_offsets[:-1], self.tokens.index)

    def modality(self) -> Array:
        return self.column("modality")

    def sample_starts(self) -> Bools:
        sample = self.column("sample")
        real = np.flatnonzero(sample != NO_SAMPLE)
        return marked(real[changes(sample[real])], self.length)

    def split_starts(self) -> Bools:
        return marked(self.layout.splits.start[self.layout.splits.start < self.length], self.length)


def differences(dump: Batch, config: Batch) -> list[Difference]:
    """Earliest first. Fields that the dump lacks, and ids that the config only stands in for, are passed over."""
    if not isinstance(dump, DumpBatch) or dump.tape is None:
        raise SeqvizError(f"{dump.name}: this is no dump of tokens. Give the dump first, then the config.")
    if isinstance(config, DumpBatch):
        raise SeqvizError(f"{config.name}: this is a dump, not a config. Compare two dumps with `seqviz diff`.")
    bounds.require_tokens(config.layout.length)
    tape, edges = dump.tape, dump.tape.row_edges
    length = min(tape.length, config.layout.length)

    def difference(field: str, index: int, yours: str, ours: str, count: int) -> Difference:
        row = int(locate(edges[:-1], index))
        meaning = describe(config.layout, index) if index < config.layout.length else "past the config's end"
        return Difference(field, row, index - int(edges[row]), yours, ours, count, meaning)

    found = []
    for field, yours, ours, known, spell in _fields(dump, tape, config, length):
        same = np.isclose(yours, ours, 1e-6, 0, True) if field in ("loss weight", "timestep") else yours == ours
        if len(at := np.flatnonzero(known & ~same)):
            found.append(difference(field, int(at[0]), spell(yours[at[0]]), spell(ours[at[0]]), len(at)))
    if extra := abs(tape.length - config.layout.length):
        sizes = (f"{count:,} tokens" for count in (tape.length, config.layout.length))
        found.append(difference("length", min(length, tape.length - 1), next(sizes), next(sizes), extra))
    return sorted(found, key=lambda each: (each.row, each.token))


def _fields(
    dump: DumpBatch, tape: Tape, config: Batch, length: int
) -> Iterator[tuple[str, Array, Array, Bools | bool, Callable[[Any], str]]]:
    """Each field's name, both sides' values, where they can be compared, and how a value is spelt."""
    a, b = _Side(dump.layout, length), _Side(config.layout, length)
    real = (a.modality() != Modality.PADDING) & (b.modality() != Modality.PADDING)
    yield "row", a.rows(), b.rows(), True, str
    # A dump of rows cannot tell audio placeholders from text, nor a config of splits text from anything.
    told = real & bool(tape.streams) & (b.modality() != Modality.TOKENS)
    # Nor can it tell padding without a mask or the pad's id.
    told |= ~real & bool(tape.padding.any() or tape.key_mask or not dump.reading.facts.lacks("pad_token_id"))
    yield "modality", a.modality(), b.modality(), told, lambda code: Modality(code).label
    yield "sample start", a.sample_starts(), b.sample_starts(), real, _start
    if tape.splits:
        yield "split start", a.split_starts(), b.split_starts(), real, _start
        yours, ours = (side.layout.splits.mode[side.column("split")] for side in (a, b))
        yield "attention mode", yours, ours, real, lambda code: Mode(code).label
    made_up = stand_ins(config.layout)
    if tape.ids is not None:
        ids = config.layout.token_ids(b.tokens)
        yield "token id", tape.ids[:length], ids, real & ~made_up[:length] & (ids != NO_ID), str
    if tape.positions:
        yours, ours = tape.positions.values[:, :length], config.layout.positions(b.tokens)
        if len(yours) != len(ours):
            yield "position rows", np.full(length, len(yours)), np.full(length, len(ours)), True, str
        for name, own, other in zip(AXES, yours, ours, strict=False):
            yield "position" if len(yours) == 1 else f"{name} position", own, other, real, str
    if tape.targets is not None or tape.denoised is not None:
        yield "loss", a.column("loss"), b.column("loss"), real, lambda code: Loss(code).label
    both = a.column("loss") == b.column("loss")
    if tape.targets is not None:
        scored = both & tape.scored[:length]
        yield (
            "label",
            tape.targets[:length],
            config.layout.token_labels(b.tokens),
            scored & ~np.roll(made_up, -1)[:length],
            str,
        )
        if tape.weights is not None:
            yield "loss weight", a.column("weight"), b.column("weight"), scored, "{:.7g}".format
    timed = both & ~np.isnan(a.column("timestep")) & ~np.isnan(b.column("timestep"))
    yield "timestep", a.column("timestep"), b.column("timestep"), timed, "{:.7g}".format
    if dump.reading.convention == "bagel":
        yours, ours = (_patch_ids(each, length) for each in (dump.reading, reading_of(dump_of_batch(config), {})))
        yield "2D patch id", yours, ours, (yours != NO_ID) & (ours != NO_ID), str
    if tape.full_mask or tape.reach:
        queries = np.arange(length + 1)
        yours, ours = (each.mask().counts(queries, ints([0, each.layout.length]))[:, 0] for each in (dump, config))
        yield "keys seen", yours, ours, real, "{:,}".format


def _start(opens: bool) -> str:
    return "a start" if opens else "no start"


def _patch_ids(reading: Reading, length: int) -> Array:
    ids = np.full(length, NO_ID)
    scattered(reading, "vit_position_ids", "vit_token_indexes", ids)
    scattered(reading, "latent_position_ids", "vae_token_indexes", ids)
    return ids
