"""Deciding which samples of a dataset share a pack, and what that costs. docs/guides/planning.md is the guide.

`reading` and `tables` turn the user's source into a `Dataset`. `planner` runs one of the `strategies` on it, which
gives a `Plan`. `trials` compares plans, `wording` describes them, and `export` writes them out.
"""

from collections.abc import Callable
from typing import Any

from seqviz.analysis.planning.planner import make_plan
from seqviz.analysis.planning.plans import Plan
from seqviz.analysis.planning.reading import read_dataset
from seqviz.analysis.planning.settings import Overflow, PlanSettings, Strategy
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
    """Decide which samples of a dataset share a pack, and work out what the packs cost.

    Args:
        source: The dataset: the path of a table or of a folder of shards, a list of lengths or of records, a table
            in memory, a config or a batch.
        budget: The most tokens in a pack. By default it is the config's `max_num_tokens`, or else 74,000.
        strategy: How samples are chosen: "padded", "sequential", "cosmos", "bagel", "bfd" (best fit decreasing),
            "wrapped" or "balanced".
        ranks: The number of data-parallel ranks. With it, the plan also reports how long ranks wait for each other.
        preset: The model whose FLOPs and memory are counted. By default it is the batch's, or else cosmos3-nano.
        overflow: What happens to a sample that is longer than the budget: "drop", "truncate" or "split". The
            strategies "cosmos", "bagel" and "wrapped" have their own rules.
        max_samples: The batch size of "padded", or the most samples in a pack of "cosmos".
        lookahead: How many samples that do not fit "cosmos" sets aside before it closes a pack.
        shuffle: Whether the packs are shuffled before the ranks take them.
        seed: The seed for `shuffle` and for "balanced".
        tokenizer: A tokenizer.json, its folder or a Hugging Face name, for counting the tokens of texts.
        progress: Called now and then with the name of the current work and the share of it that is done.
        columns: The columns to read, such as `"frames,height,width"` or `{"length": "n"}`. By default they are
            recognised by their names.
        split: The split of a dataset, or the sheet of a workbook. By default it is `train`.
        summary_rows: What to do with a file's rows that may be totals. "drop" leaves them out, "keep" counts every
            row as a sample, and "auto" leaves out the clear ones and refuses the file if one is unclear.

    Returns:
        The plan.

    Raises:
        SeqvizError: If the dataset cannot be read, or a setting is invalid.

    Example:
        >>> import seqviz
        >>> seqviz.plan([9, 7, 8, 4], budget=16)
        <Plan bfd: 2 packs of 16 tokens, 87.5% full>
    """
    choices = {
        "budget": budget,
        "strategy": strategy,
        "ranks": ranks,
        "overflow": overflow,
        "max_samples": max_samples,
        "lookahead": lookahead,
        "shuffle": shuffle,
        "seed": seed,
    }
    settings = validated(PlanSettings, choices)
    context = make_context(tokenizer=tokenizer)
    report: Progress = no_progress if progress is None else lambda share, work: progress(work, share)
    dataset = read_dataset(source, preset, context, report, columns=columns, split=split, summary_rows=summary_rows)
    return make_plan(dataset, settings, report)
