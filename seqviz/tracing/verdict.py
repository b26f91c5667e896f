"""A trace's findings, and what it did not observe, in words."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from seqviz.core.batch import Batch, Layer
from seqviz.core.batch.leaks import LEAK_RULE, Explanation, RowLeak, leak_finding, leak_findings, leaking_layers
from seqviz.core.layout import Finding, Layout
from seqviz.core.layout.findings import MAX_TOKENS
from seqviz.core.layout.naming import pluralize
from seqviz.core.masks import Mask
from seqviz.core.masks.leaks import leaks
from seqviz.core.run_lengths import Bools, Ints, find_run, indexes_to_flags, ints, run_starts
from seqviz.tracing.dependence import Leak
from seqviz.tracing.documents import Documents
from seqviz.tracing.layers import Measured
from seqviz.tracing.recording import Recording
from seqviz.tracing.states import hides_attention
from seqviz.tracing.steps import ForwardStep

LEAK, FUTURE = LEAK_RULE, "attention-to-future"
_PATHS = {None: "the attention mask", "recurrent": "a recurrent state", "convolution": "a convolution"}
_RESET = "Give `seq_idx` and offsets, with fused kernels that honour them. Otherwise, put one sample in each row."
_WITH_FUSED = "The batch has `seq_idx` and offsets, so trace the model itself, with its fused kernels."
_ONE_IN_EACH_ROW = "Keep that path within each sample, or put one sample in each row."
_BY_MASK = (
    "Give a block-diagonal 4D attention_mask, or use an attention that reads this batch's boundaries. If the model "
    "has neither, put one sample in each row."
)


def layer_leaks(
    measured: Sequence[Measured], layers: Sequence[Layer], inferred: Batch, documents: Documents
) -> list[Finding]:
    """For each row, the first layer whose mask joins documents, of those whose leaks are gravest."""
    layout = inferred.layout
    observed: dict[Layer, int] = {}
    for number, layer in enumerate(measured):
        if layer.blocks is not None:
            observed.setdefault(layers[number], number)

    @cache
    def mask_fix() -> str:
        return _mask_fix(inferred)

    def explain(leak: RowLeak) -> Explanation:
        layer, number, pairs = leak.leaking
        step, path = measured[number].step, measured[number].path
        reads = _reads(documents, leak.first_query, _last_key(pairs, leak.first_query))
        cause = f"{_on(number, step)}, {reads} through {_PATHS[path]}, from token {leak.first_token:,} on"
        if path is None:
            return Explanation(cause, mask_fix())
        return Explanation(cause, _RESET if layer.leak_severity == "error" else _WITH_FUSED, _kernels(step))

    return leak_findings(leaking_layers(observed, layout), layout, explain, among=documents.real)


def breach_leak(breach: Leak, measured: Sequence[Measured], documents: Documents, layout: Layout) -> Finding:
    """A leak that no layer's mask shows."""
    queries, key = np.flatnonzero(breach.queries), int(np.flatnonzero(breach.keys)[0])
    reads = _reads(documents, queries[0], key)
    cause = f"{_where(breach, measured)}, {reads} through {_path(breach, measured)}"
    row, _ = next(_by_row(queries, layout))
    in_row = breach.queries[layout.row_offsets[row] : layout.row_offsets[row + 1]]
    return leak_finding(Explanation(cause, _ONE_IN_EACH_ROW), layout, row, in_row)


def breach_future(breach: Leak, measured: Sequence[Measured], layout: Layout) -> Finding:
    queries, key = np.flatnonzero(breach.queries), np.flatnonzero(breach.keys)[:1]
    message = (
        f"{_where(breach, measured)}, a prediction at or before {_spot(queries[-1:], layout)} reads the later target "
        f"at {_spot(key, layout)} through {_path(breach, measured)}. The loss falls by copying, and generation fails."
    )
    fix = "Keep that path causal. For a model that is not causal, put `is_causal: false` in the context."
    return _finding(FUTURE, message, fix, queries, layout)


def left_out(recording: Recording, measured: Sequence[Measured]) -> Iterator[tuple[str, str]]:
    if unseen := [number for number, each in enumerate(measured) if each.blocks is None]:
        which = ", ".join(map(str, unseen[:8])) + f" and {len(unseen) - 8:,} more" * (len(unseen) > 8)
        yield "layer masks", f"a kernel that seqviz can read, or a backward pass, for layer {which}"
    elif not measured:
        yield "layer masks", "a call of an attention kernel that seqviz can read; it saw none"
    for kind, places in recording.left_out.items():
        calls = f", {pluralize(len(places), 'attention call')} such as `{places[0]}`" if places else ""
        yield kind, f"a trace of its own: it is left out{calls}"
    if recording.other_keys:
        yield "other keys", f"tokens for the {recording.other_keys:,} keys that are not the batch's; they are not drawn"
    if recording.positions.used is None and not recording.reads_given_positions:
        yield "positions", "a position embedding; the model was not seen to use any"


def _mask_fix(inferred: Batch) -> str:
    """Where the batch alone already shows why, that has the better remedy."""
    causes = (layer for layer in inferred.distinct_layers if layer.kind == "attention" and layer.basis != "measured")
    known = next((layer for layer in causes if leaks(layer.mask, inferred.layout).count()), None)
    return _BY_MASK if known is None else f"{known.leak_cause}. {known.leak_fix}"


def _kernels(step: ForwardStep) -> str:
    if step.fused:
        return f"It ran the fused kernels of {', '.join(sorted(step.fused))}."
    return "It ran the fallback in plain torch; a fused kernel may honour `seq_idx` or offsets where that does not."


def _on(number: int, step: ForwardStep) -> str:
    return f"On layer {number}" + f" (`{step.name}`)" * bool(step.name)


def _where(breach: Leak, measured: Sequence[Measured]) -> str:
    if breach.step is None:
        return "Outside the model's layers"
    number = next((number for number, each in enumerate(measured) if each.step is breach.step), None)
    return f"By the output of `{breach.step.name}`" if number is None else _on(number, breach.step)


def _path(breach: Leak, measured: Sequence[Measured]) -> str:
    step = breach.step
    layer = next((each for each in measured if each.step is step), None)
    if not breach.has_gradient:
        return "a path that was found by changing tokens, with no gradient"
    if layer and layer.path:
        return _PATHS[layer.path]
    if step and (step.unread or (not step.attention and hides_attention(step))):
        return "an attention mask that could not be recorded"
    if step and (step.scanned or step.convolved):
        return _PATHS["recurrent" if step.scanned else "convolution"]
    return "padding, or an operation over all tokens"


def _reads(documents: Documents, query: int, key: int) -> str:
    return f"sample {documents.number[query]:,} reads sample {documents.number[key]:,}"


def _last_key(mask: Mask, query: int) -> int:
    return int(np.flatnonzero(mask.seen_by(indexes_to_flags(ints([query]), mask.length)))[-1])


def _by_row(tokens: Ints, layout: Layout) -> Iterator[tuple[int, Ints]]:
    row = find_run(layout.row_offsets[:-1], tokens)
    first = run_starts(row)
    return zip(row[first].tolist(), np.split(tokens, first[1:]), strict=False)


def _spot(tokens: Ints, layout: Layout) -> str:
    return f"token {tokens[0] - layout.row_offsets[next(_by_row(tokens, layout))[0]]:,}"


def _finding(rule: str, message: str, fix: str, tokens: Ints, layout: Layout) -> Finding:
    row, own = next(_by_row(tokens, layout))
    own = own - layout.row_offsets[row]
    kept = np.append(own[: MAX_TOKENS - 1], own[-1]) if len(own) > MAX_TOKENS else own
    message = f"Row {row:,}: " * (len(layout.row_lens) > 1) + message
    return Finding(rule, "error", message, fix, row, tuple(kept.tolist()), "mask")


def shows(measured: Sequence[Measured], layers: Sequence[Layer], queries: Bools, keys: Bools) -> bool:
    """Whether some attention mask lets these queries see these keys, so that the rules will say so themselves."""
    masks = {layer.mask for each, layer in zip(measured, layers, strict=False) if each.blocks and not each.path}
    return any((mask.seen_by(queries) & keys).any() for mask in masks)
