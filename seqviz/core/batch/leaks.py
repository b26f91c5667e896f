"""From the pairs of a mask that join two samples to the findings that report them.

The rule, the tracer and the text packer all report leaks through this module. They differ only in how they explain one.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from seqviz.core.batch.layers import Layer
from seqviz.core.layout import Finding, Layout, Severity
from seqviz.core.layout.findings import MAX_ROWS, MAX_TOKENS, SEVERITIES
from seqviz.core.layout.naming import pluralize
from seqviz.core.masks import Mask
from seqviz.core.masks.leaks import leaks
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.run_lengths import Bools, ints, runs_to_flags

LEAK_RULE = "cross-document-leak"
OBSERVER_CAVEAT = (
    "paths outside attention",
    "`seqviz.trace` before training: observing shows attention masks, but no recurrent state or convolution",
)
"""What every observed pass lists as not run. It does not keep a run from passing: a layer that does look as if it mixed
tokens by other means leaves `LEAK_RULE` undecided."""
_HARM = "The model learns from context that it will not have at inference."


class LeakingLayer(NamedTuple):
    layer: Layer
    number: int  # of the first layer that is like it
    pairs: Mask  # only those that join two samples


@dataclass(frozen=True, eq=False)
class RowLeak:
    """The queries of one row that read another sample on one layer."""

    leaking: LeakingLayer
    first_query: int  # on the batch's flat axis
    first_token: int  # the same query, counted within its row
    query_count: int


class Explanation(NamedTuple):
    cause: str  # a sentence without its full stop, since the count of pairs follows it
    fix: str
    remark: str = ""  # further whole sentences


def leaking_layers(layers: Mapping[Layer, int], layout: Layout) -> list[LeakingLayer]:
    """Find the layers whose masks join samples, the most severe first. `layers` is `Batch.distinct_layers`."""
    candidates = [LeakingLayer(layer, number, leaks(layer.mask, layout)) for layer, number in layers.items()]
    with_leaks = [leaking for leaking in candidates if leaking.pairs.count()]
    return sorted(with_leaks, key=lambda leaking: SEVERITIES.index(leaking.layer.leak_severity))


def leak_findings(
    layers: Iterable[LeakingLayer],
    layout: Layout,
    explain: Callable[[RowLeak], Explanation],
    among: Bools | None = None,
) -> list[Finding]:
    """One finding for each row that leaks, about the first of the layers that leaks in it.

    Args:
        layers: What `leaking_layers` gives.
        layout: The batch's layout.
        explain: Says why a row leaks, and how to stop it.
        among: Flags the queries that count. By default, all do.

    Returns:
        The findings of the first `MAX_ROWS` such rows. The last says how many more there are.
    """
    edges = layout.row_offsets
    by_row: dict[int, tuple[LeakingLayer, Bools]] = {}
    for leaking in layers:
        queries = _queries_with_keys(leaking.pairs)
        if among is not None:
            queries &= among
        for row in range(len(layout.row_lens)):
            in_row = queries[edges[row] : edges[row + 1]]
            if row not in by_row and in_row.any():
                by_row[row] = leaking, in_row

    findings = []
    for row in sorted(by_row)[:MAX_ROWS]:
        leaking, in_row = by_row[row]
        first = int(in_row.argmax())
        cause, fix, remark = explain(RowLeak(leaking, int(edges[row]) + first, first, int(np.count_nonzero(in_row))))
        pairs = int(leaking.pairs.counts(edges[row : row + 2], ints([0, leaking.pairs.length]))[0, 0])
        explanation = Explanation(f"{cause} ({pluralize(pairs, 'leaked pair')})", fix, remark)
        findings.append(leak_finding(explanation, layout, row, in_row, leaking.layer.leak_severity))
    if len(by_row) > MAX_ROWS:
        later = f" Later rows with this fault: {len(by_row) - MAX_ROWS:,}."
        findings[-1] = replace(findings[-1], message=findings[-1].message + later)
    return findings


def leak_finding(
    explanation: Explanation, layout: Layout, row: int, queries: Bools, severity: Severity = "error"
) -> Finding:
    """The finding for one row. `queries` flags the tokens of that row that read another sample."""
    message = " ".join(filter(None, [f"{explanation.cause}.", explanation.remark, _HARM]))
    if len(layout.row_lens) > 1:
        message = f"Row {row:,}: {message}"
    return Finding(LEAK_RULE, severity, message, explanation.fix, row, _first_and_last(queries), "mask")


def _first_and_last(flags: Bools) -> tuple[int, ...]:
    """The flagged tokens as `Finding.tokens`. A row may flag 100 million, so they are never all listed."""
    tokens: list[int] = []
    start = 0
    while len(tokens) < MAX_TOKENS - 1 and start < len(flags):
        start += int(flags[start:].argmax())
        if not flags[start]:
            break
        stop = start + MAX_TOKENS - 1 - len(tokens)
        tokens += (start + np.flatnonzero(flags[start:stop])).tolist()
        start = stop
    last = len(flags) - 1 - int(flags[::-1].argmax())
    return tuple(tokens if tokens[-1] == last else [*tokens, last])


def _queries_with_keys(mask: Mask) -> Bools:
    blocks = mask.blocks[mask.blocks.areas > 0]
    flags = runs_to_flags(blocks.q0, blocks.q1, mask.length)
    if blocks.gridded.any():
        # A grid may leave some of its block's queries without a key.
        queries = np.flatnonzero(flags)
        flags[queries] = keys_per_query(mask, queries) > 0
    return flags
