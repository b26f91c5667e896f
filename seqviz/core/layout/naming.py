"""Wording for messages and labels: a token's description, counts and percentages."""

from seqviz.core.layout.table import NO_SAMPLE, Layout


def describe_token(layout: Layout, index: int) -> str:
    """Describe a token as, for example, "sample 1 · video frame 3 · row 2, column 5".

    viewer.js writes its hover labels the same way, so change both together.
    """
    token = layout.tokens(index)
    segment = token.segment[0]
    kind = layout.kinds[layout.segments.kind[segment]]
    sample = layout.segments.sample[segment]
    parts = [] if sample == NO_SAMPLE else [f"sample {sample}"]
    if not kind.unit:
        parts.append(kind.label)
    elif kind.label == f"{kind.unit}s":
        parts.append(f"{kind.unit} {token.frame[0]}")  # "token 3" reads better than "tokens token 3"
    else:
        parts.append(f"{kind.label} {kind.unit} {token.frame[0]}")
    if kind.grid:
        parts.append(f"row {token.row[0]}, column {token.column[0]}")
    return " · ".join(parts)


def pluralize(count: int, noun: str) -> str:
    """Write a count with its noun, such as "1 token" or "1,024 tokens"."""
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
