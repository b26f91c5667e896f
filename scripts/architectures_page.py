"""docs/reference/architectures.md, from the package's table."""

from pathlib import Path

from seqviz.formats.dumps.architectures import Architecture, known_architecture, table

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "architectures.md"
_HEAD = """\
# Which architectures are safe to pack

An architecture is *safe* if it keeps packed samples apart when only `position_ids` marks their boundaries. Of the
{count} architectures that were measured, {safe} are safe under every attention kernel that they have.

Each was measured on a [miniature](tracing.md#miniatures) with transformers {version}, on a CPU, by
`python -m scripts.measure_architectures`, which writes this page. The miniature ran one row of two samples with
restarting `position_ids`, no `attention_mask`, and `use_cache=False`.

Flash attention ran through transformers' own dispatch, with plain torch standing in for the kernels. Mamba and linear
attention ran their fallbacks. The fused kernels may honour `seq_idx` and `cu_seqlens` where the fallbacks do not, so
[trace your own model](../guides/tracing.md) to be sure.

| What happens | `model_type` |
|---|---|
"""


def verdict(architecture: Architecture) -> str:
    """Say in a few words whether an architecture keeps packed samples apart, and under which kernels."""
    safe_kernels = architecture.reads_positions
    if architecture.states:
        return f"**Leaks** through a {' and a '.join(architecture.states)} layer, whatever the mask"
    if safe_kernels == architecture.kernels:
        return "Safe with four rows of positions, and leaks with one" if architecture.needs_text_row else "Safe"
    if safe_kernels:
        leaking_kernels = [kernel for kernel in architecture.kernels if kernel not in safe_kernels]
        return f"Safe under {' and '.join(safe_kernels)}; **leaks** under {' and '.join(leaking_kernels)}"

    leak = "**Leaks**, since it does not find boundaries from positions"
    remedies = []
    if architecture.obeys_4d_mask:
        remedies.append("a 4D float mask")
    if architecture.reads_offsets:
        remedies.append("`cu_seqlens` under flash attention")
    return f"{leak}. To keep samples apart, give it {' or '.join(remedies)}" if remedies else leak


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
