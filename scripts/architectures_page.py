"""docs/reference/architectures.md, from the package's table."""

from pathlib import Path

from seqviz.formats.dumps.architectures import Architecture, known_architecture, table

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "architectures.md"
_HEAD = """\
# Which architectures are safe to pack

Measured on miniatures with transformers {version}, on a CPU, by `python -m scripts.measure_architectures`, which
writes this page. Each ran one row of two documents with restarting `position_ids`, no `attention_mask` and
`use_cache=False`. Flash attention ran through transformers' own dispatch over plain-torch stand-ins, and Mamba and
linear attention through their fallbacks. Fused kernels may honour `seq_idx` and offsets where those do not:
[trace](../guides/tracing.md) your own model to know.

{safe} of these {count} keep the documents apart under every kernel that they have.

| What happens | `model_type` |
|---|---|
"""


def verdict(architecture: Architecture) -> str:
    own, kernels = architecture.reads_positions, architecture.kernels
    if architecture.states:
        return f"**Leaks** through a {' and a '.join(architecture.states)} layer, whatever the mask"
    if own == kernels:
        return "Safe with four rows of positions, and leaks with one" if architecture.needs_text_row else "Safe"
    if own:
        return f"Safe under {' and '.join(own)}; **leaks** under {' and '.join(k for k in kernels if k not in own)}"
    ways = ["a 4D float mask"] * architecture.obeys_4d_mask + ["flash attention's offsets"] * architecture.reads_offsets
    return "**Leaks**: positions are not read for boundaries" + f", but {' or '.join(ways)} will do" * bool(ways)


def page() -> str:
    groups: dict[str, list[str]] = {}
    for name in table()["architectures"]:
        if architecture := known_architecture(name):
            groups.setdefault(verdict(architecture), []).append(name)
    ordered = sorted(groups.items(), key=lambda group: (not group[0].startswith("Safe"), group[0]))
    rows = [*ordered, ("Not measured: no miniature ran these probes", table()["refused"])]
    head = _HEAD.format(
        version=table()["transformers"], safe=len(groups.get("Safe", ())), count=len(table()["architectures"])
    )
    return head + "".join(f"| {what} | {', '.join(f'`{name}`' for name in names)} |\n" for what, names in rows if names)


def write_page() -> None:
    table.cache_clear()
    PAGE.write_text(page(), encoding="utf-8")
