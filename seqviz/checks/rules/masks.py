"""Who sees whom."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.expecting import predicts_next_token
from seqviz.checks.foreseen import bidirectional_tokens
from seqviz.checks.rule import Hit, rule
from seqviz.core.batch.leaks import LEAK_RULE, Explanation, RowLeak, leak_findings, leaking_layers
from seqviz.core.layout import Finding
from seqviz.core.masks import Blocks
from seqviz.core.run_lengths import Bools, expand_runs, overlapping_runs, runs_to_flags, true_runs


@rule(LEAK_RULE, topic="mask", trusts=("mask",), unless=("mrope-missing-text-row",))
def cross_document_leak(case: Case) -> Iterator[Finding]:
    batch = case.batch
    layers = leaking_layers(batch.distinct_layers, batch.layout)
    if not layers:
        needs = dict.fromkeys(need for layer in batch.distinct_layers for need in layer.needs)
        if needs and len(case.view.later_starts):
            raise LackingError(*needs)
        return

    def explain(leak: RowLeak) -> Explanation:
        layer = leak.leaking.layer
        where = f" on layer {leak.leaking.number}" if len(batch.distinct_layers) > 1 else ""
        more = f" (and {leak.query_count - 1:,} more)" if leak.query_count > 1 else ""
        cause = f"{layer.leak_cause}{where}, so token {leak.first_token:,}{more} can read another sample"
        return Explanation(cause, layer.leak_fix)

    surely_real = None
    if case.model_config.pad_token_id is None and not case.is_specified and case.view.length == layers[0].pairs.length:
        # What looks like a sample of one repeated id may be padding, and padding may read anything.
        view = case.view
        surely_real = (np.bincount(view.document, ~view.trailing_padding) > 0)[view.document]
    findings = leak_findings(layers, batch.layout, explain, surely_real)
    if not findings:
        raise LackingError("pad_token_id")
    yield from findings


@rule("float-mask-not-additive", topic="mask", spoils=("mask",))
def float_mask_not_additive(case: Case) -> Iterator[Hit]:
    case.only_with("a 4D attention_mask", case.full_masks)
    yield Hit(
        case.view.in_rows(np.any([mask.not_additive for mask in case.full_masks], axis=0)),
        "The mask is ones and zeros stored as floats. A float mask is added to the scores, so this one hides "
        "nothing: every token sees the future, the padding and the other samples.",
        "Use 0.0 to keep a pair and the dtype's lowest value to block it. Under sdpa, a cast to bool will do too.",
    )


@rule("mask-inverted", topic="mask", spoils=("mask", "padding", "labels", "samples"))
def mask_inverted(case: Case) -> Iterator[Hit]:
    case.only_with("attention_mask", case.full_masks or case.key_mask)
    view = case.view
    fix = "Negate it. True blocks in Megatron and keeps in transformers; in a float mask, 0.0 keeps."
    if case.full_masks:
        message = "The mask is inverted: tokens see the future but not themselves or their past, so they copy labels."
        yield Hit(view.in_rows(np.any([mask.inverted for mask in case.full_masks], axis=0)), message, fix)
    if case.key_mask:
        message = "The mask is inverted: it hides the text and keeps only padding, so no token reads its context."
        yield Hit(view.in_rows(case.key_mask.inverted) & ~view.padding, message, fix)


@rule("fully-masked-rows", "warning", topic="mask", trusts=("padding",))
def fully_masked_rows(case: Case) -> Iterator[Hit]:
    """transformers itself handles the left padding of a 2D mask, so there only a row of zeros counts."""
    case.only_with("attention_mask", case.full_masks or case.key_mask)
    view, keyless = case.view, [mask.keyless for mask in case.full_masks]
    yield Hit(
        np.any(keyless, axis=0) if keyless else view.in_rows(~view.rows_with(~case.masked)),
        lambda at: (
            f"The mask allows no key at all for {at}. Some kernels turn a softmax over nothing into NaN, which "
            "then reaches every gradient."
        ),
        "Let every token, padding too, see at least itself.",
    )


@rule("attention-to-future", topic="mask", trusts=("mask",), unless=("loss-on-placeholders",))
def attention_to_future(case: Case) -> Iterator[Hit]:
    """Seeing ahead is sound inside an image, in a prefix with no loss, and in a model that predicts no next token."""
    view = case.view
    case.only_with("a causal model", case.model_config.is_causal is not False)
    case.only_with("tokens", view.length)
    case.only_with("labels that are the next tokens", predicts_next_token(case))
    is_label = np.roll(view.loss_mask, 1) & view.continues
    # Where a config gives only a text's length, its labels are the next tokens all the same.
    knows_labels = view.targets is not None and (view.ids is not None or case.is_specified)
    if view.splits is None and not knows_labels:
        is_label = view.is_text
    copying = _sees_ahead(case, is_label & ~bidirectional_tokens(case))
    yield Hit(
        copying,
        lambda at: (
            f"The mask lets {at} see later text that the model is to predict. The loss falls by copying, and "
            "generation fails."
        ),
        next(
            (layer.leak_fix for layer in case.batch.distinct_layers if case.full_masks and layer.basis == "assumed"),
            "Keep that text causal. For a model that is not causal, put `is_causal: false` in the context.",
        ),
    )
    if view.splits is None and not copying.any():
        yield Hit(
            _sees_ahead(case, view.is_text),
            lambda at: f"The mask lets {at} see later tokens that carry no label, as in a prefix model or an image.",
            "If the model is causal throughout, block every key after its query.",
            "note",
        )


def _sees_ahead(case: Case, keys: Bools) -> Bools:
    """The real queries that, on any layer, see one of these keys later in their document."""
    view = case.view
    start, stop = true_runs(keys, view.document)
    opening = view.boundaries.starts[view.document[start]]
    ahead = np.zeros(view.length, dtype=bool)
    for layer in case.batch.distinct_layers:
        blocks = layer.mask.blocks
        blocks = blocks[(blocks.diagonal > 0) & (blocks.k1 > blocks.q0 + 1)]
        for chosen in (blocks[~blocks.gridded], blocks[blocks.gridded]):
            # Each block's part over each run of keys. A query sees ahead if it reaches a key of the run past itself.
            block, run = overlapping_runs(chosen.k0, chosen.k1, start, stop)
            part = chosen[block].cut(opening[run], stop[run] - 1, start[run], stop[run])
            part = part.cut(0, part.k1 - 1, 0, view.length).trimmed()
            ahead |= (
                runs_to_flags(part.q0, part.q1, view.length)
                if not part.gridded.any()
                else _ahead_in_grids(part, view.length)
            )
    return ahead & ~view.padding


def _ahead_in_grids(blocks: Blocks, length: int) -> Bools:
    ahead = np.zeros(length, dtype=bool)
    for grid, members in blocks.by_grid():
        which, place = expand_runs((blocks.q1 - blocks.q0)[members])
        own = members[which]
        query = blocks.q0[own] + place
        q = np.stack([query, query + 1]) - blocks.q_origin[own]
        k = np.stack([np.maximum(blocks.k0[own], query + 1), blocks.k1[own]]) - blocks.k_origin[own]
        corners = grid.below(q[:, None], k[None])
        ahead[query[corners[1, 1] - corners[0, 1] - corners[1, 0] + corners[0, 0] > 0]] = True
    return ahead
