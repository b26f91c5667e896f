"""Tokens in the user's terms. viewer.js spells hover labels the same way."""

from seqviz.core.layout.table import NO_SAMPLE, Layout


def describe_token(layout: Layout, index: int) -> str:
    """For example "sample 1 · video frame 3 · row 2, column 5"."""
    token = layout.tokens(index)
    segment = token.segment[0]
    kind = layout.kinds[layout.segments.kind[segment]]
    sample = layout.segments.sample[segment]
    parts = [] if sample == NO_SAMPLE else [f"sample {sample}"]
    name = kind.unit if kind.label == f"{kind.unit}s" else f"{kind.label} {kind.unit}"  # not "tokens token 3"
    parts.append(f"{name} {token.frame[0]}" if kind.unit else kind.label)
    if kind.grid:
        parts.append(f"row {token.row[0]}, column {token.column[0]}")
    return " · ".join(parts)


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(part: float, whole: float) -> str:
    """A share that never rounds to 0% or 100% unless it is exactly that."""
    if part == 0 or part == whole:
        return "100%" if part else "0%"
    share = 100 * part / whole
    if share < 0.01:
        return "<0.01%"
    if 99.99 < share < 100:
        return ">99.99%"
    return f"{share:.1f}%" if 0.95 <= share <= 99.9 else f"{share:.2f}%"
