"""Several batches where one is expected, such as the passes of a recording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

from seqviz.core.batch.batch import Batch


class BatchSeries:
    """Whatever takes a batch takes this too. It is drawn as its first pass, and checked as all of them."""

    @property
    def passes(self) -> Sequence[Batch]:
        raise NotImplementedError

    def as_batch(self) -> Batch:
        first, *others = self.passes
        if not others:
            return first
        # A file holds only this batch, so its verdict must not pass for that of the others.
        gap = "other passes", f"a check of their own: {len(others):,} more differ from this one, in `recording.passes`"
        values = {field.name: getattr(first, field.name) for field in fields(Batch)}
        values["not_observed"] = (*first.not_observed, gap)
        values["batch_names"] = tuple(f"pass {number}" for number in range(len(self.passes)))
        return _FirstOfSeries(**values, series=tuple(self.passes))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class _FirstOfSeries(Batch):
    series: tuple[Batch, ...]

    def siblings(self) -> Iterator[Batch]:
        for name, batch in zip(self.batch_names, self.series, strict=True):
            yield replace(batch, context=self.context).with_context({**self.overrides, "batch_name": name})
