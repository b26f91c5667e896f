"""Which samples share a pack, and what that costs. docs/guides/planning.md describes it."""

from collections.abc import Callable
from typing import Any

from seqviz.analysis.planning.planner import make_plan
from seqviz.analysis.planning.plans import Plan
from seqviz.analysis.planning.reading import read_dataset
from seqviz.analysis.planning.settings import Overflow, Settings, Strategy
from seqviz.analysis.planning.tables.columns import Columns
from seqviz.analysis.planning.tables.summaries import SummaryRows
from seqviz.core.progress import Progress, no_progress, progress_of_part, terminal_progress
from seqviz.core.validation.messages import validated
from seqviz.formats.opening import PathLike, make_context

__all__ = ["Plan", "plan", "progress_of_part", "terminal_progress"]


def plan(
    source: Any,
    budget: int | None = None,
    strategy: Strategy = "bfd",
    *,
    ranks: int | None = None,
    preset: str | None = None,
    overflow: Overflow = "drop",
    max_samples: int | None = None,
    lookahead: int = 10,
    shuffle: bool = False,
    seed: int = 0,
    tokenizer: PathLike | None = None,
    progress: Callable[[str, float], object] | None = None,
    columns: Columns = None,
    split: str | None = None,
    summary_rows: SummaryRows = "auto",
) -> Plan:
    """Choose the samples of every pack.

    `source` is a table's path, a folder of shards, a list of lengths or of records, a table in memory, a config
    or a batch. `overflow` says what becomes of a sample over the budget. `max_samples` is the batch size of
    `padded` and the cap of `cosmos`. `progress` is called with the name of the work and the share that is done.
    `columns` names those to read, as in `"frames,height,width"` or `{"length": "n"}`. `split` is `train` by default.
    `summary_rows` settles a file's rows that may be totals: `"drop"` leaves them out, and `"keep"` counts every row.
    """
    arguments = locals()
    settings = validated(Settings, {name: arguments[name] for name in Settings.model_fields})
    context = make_context(tokenizer=tokenizer)
    report: Progress = no_progress if progress is None else lambda share, work: progress(work, share)
    dataset = read_dataset(source, preset, context, report, columns=columns, split=split, summary_rows=summary_rows)
    return make_plan(dataset, settings, report)
