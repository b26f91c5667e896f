"""Who sees whom."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.rule import Case, Hit, LackingError, Spot, rule
from seqviz.inputs.dumps import DumpBatch
from seqviz.layout import Mode
from seqviz.layout.naming import counted
from seqviz.masks import Mask
from seqviz.masks.leaks import leaks
from seqviz.runs import Bools, covered, ints, offsets, spread

BROKEN_MASK = ("float-mask-not-additive", "mask-inverted")

_QUERIES_AT_ONCE = 256
# Why documents are joined, and the remedy, by `Reach.cause`.
_CAUSES = {
    "key mask": (
        "A 2D attention_mask turns off the detection of boundaries",
        "Leave attention_mask out of a packed batch, or give a block-diagonal 4D one.",
    ),
    "cache": (
        "With use_cache=True, transformers ignores packed boundaries outside flash attention",
        "Pass use_cache=False.",
    ),
    "positions": (
        "This attention reads boundaries from position_ids, which do not show them",
        "Restart position_ids at each document.",
    ),
    "no text row": (
        "Boundaries are read from a text row that position_ids lack",
        "Give four rows, the text row first.",
    ),
    "offsets": ("The offsets miss a boundary", "Put the start of every document and row in the offsets."),
    "numbers": ("The mask gives two documents one number", "Give each document a number of its own."),
    "sample_lens": ("sample_lens joins samples whose positions restart", "Give each sample its own entry."),
    "": ("The mask joins documents", "Block every pair whose query and key lie in different documents."),
}


@rule("cross-document-leak", topic="mask", unless=(*BROKEN_MASK, "mrope-missing-text-row"), needs_tensors=False)
def cross_document_leak(case: Case) -> Iterator[Hit]:
    batch = case.batch
    reach = case.tape.reach if isinstance(batch, DumpBatch) else None
    masks = dict.fromkeys(batch.mask(layer) for layer in range(batch.num_layers))
    if leaked := next((each for mask in masks if (each := leaks(mask, batch.layout)).count()), None):
        cause, fix = _CAUSES[reach.cause if reach else ""]
        edges = batch.layout.row_offsets

        def message(at: Spot) -> str:
            pairs = int(leaked.counts(edges[at.row : at.row + 2], ints([0, leaked.length]))[0, 0])
            return (
                f"{cause}, so {at} can read another document ({counted(pairs, 'pair')}). The model learns from "
                "context that it will not have at inference."
            )

        reading, tape = _seeing(leaked), case.tape
        if case.facts.pad_token_id is None and tape.length == leaked.length and isinstance(batch, DumpBatch):
            # What looks like a document of one repeated id may be padding, and padding may read anything.
            reading &= (np.bincount(tape.document, ~tape.idle_tails) > 0)[tape.document]
            if not reading.any():
                raise LackingError("pad_token_id")
        yield Hit(reading, message, fix)
    elif reach and reach.needs and len(case.tape.later_starts):
        raise LackingError(*reach.needs)


def _seeing(mask: Mask) -> Bools:
    """The queries that see any key."""
    blocks = mask.blocks[mask.blocks.areas > 0]
    seeing = covered(blocks.q0, blocks.q1, mask.length)
    if blocks.gridded.any():
        # A grid may leave some of its block's queries without one.
        queries = np.flatnonzero(seeing)
        edges = np.union1d(queries, queries + 1)
        seeing[edges[:-1]] = mask.counts(edges, ints([0, mask.length]))[:, 0] > 0
    return seeing


@rule("float-mask-not-additive", topic="mask")
def float_mask_not_additive(case: Case) -> Iterator[Hit]:
    if mask := case.tape.full_mask:
        yield Hit(
            case.tape.in_rows(mask.not_additive),
            "The mask is ones and zeros stored as floats. A float mask is added to the scores, so this one hides "
            "nothing: every token sees the future, the padding and the other documents.",
            "Cast it to bool, or use 0.0 to keep a pair and the dtype's lowest value to block it.",
        )


@rule("mask-inverted", topic="mask")
def mask_inverted(case: Case) -> Iterator[Hit]:
    tape = case.tape
    fix = "Negate it. True blocks in Megatron and keeps in transformers; in a float mask, 0.0 keeps."
    if tape.full_mask:
        message = "The mask is inverted: tokens see the future but not themselves or their past, so they copy labels."
        yield Hit(tape.in_rows(tape.full_mask.inverted), message, fix)
    if tape.key_mask:
        message = "The mask is inverted: it hides the text and keeps only padding, so no token reads its context."
        yield Hit(tape.in_rows(tape.key_mask.inverted) & ~tape.padding, message, fix)


@rule("fully-masked-rows", "warning", topic="mask", unless=("mask-inverted",))
def fully_masked_rows(case: Case) -> Iterator[Hit]:
    """transformers itself mends the left padding of a 2D mask, so there only a row of zeros counts."""
    tape = case.tape
    if tape.full_mask or tape.key_mask:
        yield Hit(
            tape.full_mask.keyless if tape.full_mask else tape.in_rows(~tape.rows_with(~tape.masked)),
            lambda at: (
                f"The mask allows no key at all for {at}. Some kernels turn a softmax over nothing into NaN, which "
                "then reaches every gradient."
            ),
            "Let every token, padding too, see at least itself.",
        )


@rule("attention-to-future", topic="mask", unless=BROKEN_MASK)
def attention_to_future(case: Case) -> Iterator[Hit]:
    """Seeing ahead is sound inside an image, in a prefix with no loss, and in a model that predicts no next token."""
    tape = case.tape
    if case.facts.is_causal is False or not (tape.full_mask or tape.splits):
        return
    is_label = np.roll(tape.scored, 1) & tape.continues
    if tape.targets is not None and tape.ids is not None:
        if 2 * (is_label & (np.roll(tape.targets, 1) == tape.ids)).sum() < is_label.sum():
            return
    elif tape.splits is None:
        is_label = tape.is_text
    copying = _sees_ahead(case, is_label)
    yield Hit(
        copying,
        lambda at: (
            f"The mask lets {at} see later text that the model is to predict. The loss falls by copying, and "
            "generation fails."
        ),
        "Keep that text causal. For a model that is not causal, put `is_causal: false` in the context.",
    )
    if tape.splits is None and not copying.any():
        yield Hit(
            _sees_ahead(case, tape.is_text),
            lambda at: f"The mask lets {at} see later tokens that carry no label, as in a prefix model or an image.",
            "If the model is causal throughout, block every key after its query.",
            "note",
        )


def _sees_ahead(case: Case, keys: Bools) -> Bools:
    """The real queries that see one of these keys later in their document."""
    tape = case.tape
    if tape.full_mask is None:
        assert tape.splits
        lens, modes = tape.splits
        split = spread(lens)[0]
        before = offsets(keys)
        return (before[offsets(lens)[split + 1]] > before[1:]) & np.isin(modes, (Mode.FULL, Mode.NOISE))[split]
    allowed = tape.full_mask.allowed
    keys, document = keys.reshape(len(allowed), 1, -1), tape.document.reshape(len(allowed), 1, -1)
    ahead = np.zeros(allowed.shape[:2], dtype=bool)
    for top in range(0, allowed.shape[1], _QUERIES_AT_ONCE):
        queries = slice(top, top + _QUERIES_AT_ONCE)
        seen = np.triu(allowed[:, queries, top:], 1) & keys[..., top:]
        ahead[:, queries] = (seen & (document[..., top:] == document[:, 0, queries, None])).any(axis=2)
    return ahead.ravel() & ~tape.padding
