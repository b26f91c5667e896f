"""A batch made ready for the rules. A config is read back from its own tensors, as if it were a dump."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from seqviz.checks.rule import Case
from seqviz.errors import SeqvizError
from seqviz.inputs.dumps import DumpBatch
from seqviz.inputs.dumps.batch import configured_facts, dump_of_batch, reading_of, tape_of
from seqviz.inputs.dumps.boundaries import marked
from seqviz.inputs.dumps.fields import Dump
from seqviz.inputs.dumps.tape import Tape
from seqviz.layout import Layout, Modality
from seqviz.layout.table import NO_ID, NO_SAMPLE
from seqviz.packers.batch import Batch
from seqviz.runs import Bools, ints

# Past this, a config's tensors are not made; only the rules that read its layout run.
CONFIG_TOKENS = 2**21

_NO_TOKENS = Tape(row_edges=ints([0]), opens=np.zeros(0, dtype=bool), padding=np.zeros(0, dtype=bool))


def case_of(batch: Batch, context: Mapping[str, Any]) -> Case:
    if isinstance(batch, DumpBatch):
        if context and context is not batch.corrections:
            batch = batch.corrected({**batch.corrections, **context})
        return Case(batch, batch.reading, batch.tape or _NO_TOKENS)
    bare = Case(batch, reading_of(Dump(batch.name, {}, configured_facts(batch)), context), _NO_TOKENS)
    if batch.config is not None and batch.layout.length <= CONFIG_TOKENS:
        with suppress(SeqvizError):
            reading = reading_of(dump_of_batch(batch), context)
            if (tape := tape_of(reading)) and np.array_equal(tape.row_edges, batch.layout.row_offsets):
                return Case(batch, reading, _with_samples(tape, batch.layout))
    return bare


def _with_samples(tape: Tape, layout: Layout) -> Tape:
    """A config knows its samples and its padding, even where its tensors have forgotten them."""
    edges, samples = layout.sample_runs
    starts = marked(edges[:-1][samples != NO_SAMPLE], tape.length)
    return replace(
        tape,
        opens=tape.opens | starts,
        padding=np.repeat(layout.segments.modality == Modality.PADDING, layout.segments.length),
        marks=tape.marks if (tape.opens >= starts).all() else {**tape.marks, "samples": starts},
        ids=None if tape.ids is None else np.where(stand_ins(layout), NO_ID, tape.ids),
    )


def stand_ins(layout: Layout) -> Bools:
    """The tokens of texts that a config gives only the length of."""
    made_up = np.array([isinstance(ids, range) for ids in layout.ids], dtype=bool)
    return np.repeat(made_up[layout.segments.content], layout.segments.length)
