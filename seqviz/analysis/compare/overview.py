"""Several modes at once: what each costs and what its check finds, against the first."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.modes import PackingMode
from seqviz.analysis.cost import Cost, batch_cost, format_bytes, format_flops
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.layout.naming import percent, pluralize
from seqviz.core.masks import Mask
from seqviz.core.masks.tiles import count_tiles


class CheckResult(Protocol):
    """What `seqviz.check` returns. The checks are built on this package, so callers pass that function in."""

    def __iter__(self) -> Iterator[Finding]: ...

    @property
    def verdict(self) -> str: ...


Check = Callable[[Batch], CheckResult]


@dataclass(frozen=True, eq=False)
class PricedBatch:
    """A batch, and the layer whose pairs and tiles are counted. FLOPs and memory are those of all layers."""

    batch: Batch
    wanted_layer: int = 0

    @property
    def layer(self) -> int:
        """The wanted layer, or the last one of a batch that has fewer."""
        return min(self.wanted_layer, self.batch.num_layers - 1)

    @property
    def mask(self) -> Mask:
        return self.batch.mask(self.layer)

    @cached_property
    def cost(self) -> Cost | None:
        return batch_cost(self.batch)

    @cached_property
    def tile_sparsity(self) -> float | None:
        """The share of tiles that a kernel skips. A recurrent or convolution layer has no tiles."""
        if self.batch.layer(self.layer).kind != "attention":
            return None
        tiles = count_tiles(self.mask)
        return tiles.empty / tiles.total


@dataclass(frozen=True)
class Metric:
    """One number by which modes are compared. `of` returns None where it is unknown, as FLOPs are without a model."""

    key: str  # its name in JSON
    label: str
    of: Callable[[PricedBatch], float | None]
    format: Callable[[float], str]
    is_share: bool = False  # Two shares are compared by their difference, and other numbers by their ratio.

    def against(self, value: float | None, reference: float | None) -> str:
        """Say how a value compares with the open batch's: "0.50×", "+12 pt" or "same"."""
        if value is None or reference is None:
            return ""
        if value == reference:
            return "same"
        if self.is_share:
            points = 100 * (value - reference)
            return f"{points:+.0f} pt" if abs(points) >= 10 else f"{points:+.2g} pt"
        if not reference:
            return ""
        ratio = value / reference
        if abs(ratio - 1) < 0.005:  # "1.00×" would hide that they differ
            return ">1.00×" if ratio > 1 else "<1.00×"
        return f"{ratio:,.2f}×" if ratio >= 0.1 else f"{ratio:.2g}×"


METRICS = (
    Metric("tokens", "Tokens", lambda priced: priced.batch.layout.length, "{:,}".format),
    Metric("allowed_pairs", "Allowed pairs", lambda priced: priced.mask.count(), "{:,}".format),
    Metric(
        "tile_sparsity", "Tile sparsity", lambda priced: priced.tile_sparsity, lambda share: percent(share, 1), True
    ),
    Metric(
        "attention_flops",
        "Attention FLOPs",
        lambda priced: priced.cost.attention_flops if priced.cost else None,
        format_flops,
    ),
    Metric("kv_bytes", "KV memory", lambda priced: priced.cost.kv_bytes if priced.cost else None, format_bytes),
)
FINDINGS = "Findings"
SORT_ORDERS = ("As listed", *(metric.label for metric in METRICS), FINDINGS)


@dataclass(frozen=True, eq=False)
class ModeSummary:
    """All that is shown of one mode.

    Attributes:
        name: The mode's name, or that of a file.
        note: The value of its setting, and its credit.
        priced: Its batch.
        values: Its value of each metric, by the metric's key.
        findings: The errors and warnings of its check. Notes are left out.
        verdict: "passed", "failed" or "incomplete".
    """

    name: str
    note: str
    priced: PricedBatch
    values: dict[str, float | None]
    findings: tuple[Finding, ...]
    verdict: str

    @classmethod
    def of(cls, name: str, batch: Batch, check: Check, layer: int = 0, note: str = "") -> "ModeSummary":
        priced, result = PricedBatch(batch, layer), check(batch)
        findings = tuple(finding for finding in result if finding.severity != "note")
        return cls(name, note, priced, {metric.key: metric.of(priced) for metric in METRICS}, findings, result.verdict)

    @property
    def batch(self) -> Batch:
        return self.priced.batch

    def count(self, severity: str) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    def describe_findings(self) -> str:
        """Count the findings, as in "1 error, 2 warnings". A check that could not finish never reads "none"."""
        parts = [pluralize(self.count(severity), severity) for severity in ("error", "warning") if self.count(severity)]
        if self.verdict == "incomplete":
            parts.append("incomplete")
        return ", ".join(parts) or "none"

    def differs_in(self, reference: "ModeSummary") -> list[str]:
        """Name what a detailed comparison finds changed, such as "mask" and "positions"."""
        changes = Comparison(reference.batch, self.batch, reference.priced.layer, self.priced.layer).changes
        return list(dict.fromkeys(change.subject for change in changes))

    def findings_not_in(self, other: "ModeSummary") -> list[Finding]:
        """Return one finding of each rule that reports on this mode and not on the other."""
        known = {finding.rule for finding in other.findings}
        return list(
            {finding.rule: finding for finding in reversed(self.findings) if finding.rule not in known}.values()
        )


@dataclass(frozen=True, eq=False)
class Overview:
    """Several modes, of which the first is the reference, and why any others could not be made."""

    summaries: Sequence[ModeSummary]
    refused: dict[str, str]

    @property
    def reference(self) -> ModeSummary:
        return self.summaries[0]

    def sorted_by(self, order: str) -> list[ModeSummary]:
        """Put the cheapest first: the smallest number, the most sparsity or the fewest findings. Unknowns go last."""
        if order == FINDINGS:
            return sorted(
                self.summaries, key=lambda mode: (mode.count("error"), mode.verdict != "passed", mode.count("warning"))
            )
        metric = next((metric for metric in METRICS if metric.label == order), None)
        if metric is None:
            return list(self.summaries)
        sign = -1 if metric.is_share else 1
        return sorted(
            self.summaries, key=lambda mode: (mode.values[metric.key] is None, sign * (mode.values[metric.key] or 0))
        )

    def describe(self, mode: ModeSummary, metric: Metric) -> tuple[str, str]:
        """Return a mode's value of a metric as text, and how it compares with the reference's."""
        value = mode.values[metric.key]
        against = "" if mode is self.reference else metric.against(value, self.reference.values[metric.key])
        return "unknown" if value is None else metric.format(value), against

    def to_dict(self, mode: ModeSummary) -> dict[str, Any]:
        """Return what `seqviz diff --json` prints of one mode."""
        return {
            "name": mode.name,
            **mode.values,
            "verdict": mode.verdict,
            "findings": [finding.rule for finding in mode.findings],
            "new_findings": [finding.rule for finding in mode.findings_not_in(self.reference)],
        }


def summarize(batch: Batch, mode: PackingMode, check: Check, layer: int = 0) -> ModeSummary | str:
    """Pack, price and check one mode. If the batch cannot be packed that way, return the reason."""
    try:
        return ModeSummary.of(mode.name, mode.apply(batch), check, layer, mode.note)
    except SeqvizError as error:
        return " ".join(error.problems)


def overview_of(results: Iterable[tuple[str, ModeSummary | str]]) -> Overview:
    """Gather the results of `summarize`, each with its mode's name. The first is the reference, and must be usable."""
    summaries, refused = [], {}
    for name, result in results:
        if isinstance(result, ModeSummary):
            summaries.append(result)
        elif summaries:
            refused[name] = result
        else:
            raise SeqvizError(result)
    return Overview(summaries, refused)


def compare_modes(batch: Batch, modes: Iterable[PackingMode], check: Check, layer: int = 0) -> Overview:
    """Pack, price and check these modes of a batch. The first is the reference."""
    batch.layer(layer)  # raises if the batch has no such layer
    return overview_of((mode.name, summarize(batch, mode, check, layer)) for mode in modes)
