"""docs/reference/architectures.md, from the package's tables."""

from collections.abc import Iterable
from pathlib import Path

from seqviz.formats.dumps.architectures import Architecture, measured_architecture, releases, table

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "architectures.md"
_HEAD = """\
# Which architectures are safe to pack

An architecture is *safe* if it keeps packed samples apart when only `position_ids` marks their boundaries. That depends
on the release of transformers, so each release has its own table.
[Versions](versions.md#which-release-a-verdict-is-about) says which one a check uses.

| transformers | Architectures measured | Safe under every kernel that they have |
|---|---|---|
{counts}
Each was measured on a [miniature](tracing.md#miniatures), on a CPU, by `python -m scripts.measure_architectures`, which
writes this page. The short tables hold only common architectures. The miniature ran one row of two samples with
restarting `position_ids`, no `attention_mask`, and `use_cache=False`.

Flash attention ran through transformers' own dispatch, with plain torch standing in for the kernels. Mamba and linear
attention ran their fallbacks. The fused kernels may honour `seq_idx` and `cu_seqlens` where the fallbacks do not, so
[trace your own model](../guides/tracing.md) to be sure.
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


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _verdicts(release: str) -> dict[str, str]:
    measured = {name: measured_architecture(name, release) for name in table(release)["architectures"]}
    return {name: verdict(architecture) for name, architecture in measured.items() if architecture}


def _rows(verdicts: dict[str, str], refused: list[str]) -> str:
    groups: dict[str, list[str]] = {}
    for name, what in verdicts.items():
        groups.setdefault(what, []).append(name)
    ordered = sorted(groups.items(), key=lambda group: (not group[0].startswith("Safe"), group[0]))
    rows = [*ordered, ("Not measured: no miniature ran these probes", refused)]
    lines = "".join(f"| {what} | {_listed(names)} |\n" for what, names in rows if names)
    return f"| What happens | `model_type` |\n|---|---|\n{lines}"


def page() -> str:
    verdicts = {release: _verdicts(release) for release in reversed(releases())}
    counts = "".join(
        f"| [{release}](#transformers-{release.replace('.', '')}) | {len(own)} | {[*own.values()].count('Safe')} |\n"
        for release, own in verdicts.items()
    )
    sections = "".join(
        f"\n## transformers {release}\n\n{_rows(own, table(release)['refused'])}" for release, own in verdicts.items()
    )
    return _HEAD.format(counts=counts) + sections


def write_page() -> None:
    for cached in (releases, table, measured_architecture):
        cached.cache_clear()
    PAGE.write_text(page(), encoding="utf-8")
