"""Trying every strategy, and a range of budgets."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqviz.analysis.planning.dataset import LONGEST_SAMPLE, Dataset
from seqviz.analysis.planning.planner import make_plan
from seqviz.analysis.planning.settings import STRATEGIES, PlanSettings, Strategy
from seqviz.core.errors import SeqvizError
from seqviz.core.progress import Progress, no_progress, progress_of_part

PlanSummary = dict[str, Any]
"""What `Plan.to_dict` gives."""

_SWEPT_SAMPLES = 30_000
_SWEPT_PACKS = 500_000  # budgets that would make more are not tried
_STRETCHES = 30
_BUDGET_FACTORS = (1 / 4, 3 / 8, 1 / 2, 3 / 4, 1, 3 / 2, 2, 3, 4)


@dataclass(frozen=True)
class BudgetSweep:
    """The figures of every strategy over a range of budgets."""

    budgets: list[int]
    figures: dict[Strategy, list[PlanSummary]]
    samples: int  # how many were planned


def compare_strategies(
    dataset: Dataset, settings: PlanSettings, progress: Progress = no_progress
) -> dict[Strategy, PlanSummary]:
    """Plan with every strategy. One that fails, as by cutting samples too often, is left out of the result.

    `max_samples` applies only to the strategy that the user chose.
    """
    compared = {}
    for number, strategy in enumerate(STRATEGIES):
        report = progress_of_part(progress, number, len(STRATEGIES), f"Trying {strategy}")
        changes = {} if strategy == settings.strategy else {"strategy": strategy, "max_samples": None}
        with suppress(SeqvizError):
            compared[strategy] = make_plan(dataset, settings.model_copy(update=changes), report).to_dict()
    return compared


def lost_share(figures: PlanSummary) -> float:
    """Return the share of the dataset's tokens that are in no pack."""
    return (figures["tokens"] - figures["packed_tokens"]) / max(figures["tokens"], 1)


def time_per_token(figures: PlanSummary) -> float:
    """Estimate the time for each token that is trained on, in FLOPs. The time that ranks wait counts too."""
    if not figures["packs"]:
        return math.inf
    return figures["flops"] / (1 - figures.get("idle", 0)) / figures["packed_tokens"]


def _damaged_share(figures: PlanSummary) -> float:
    """Return the share of the dataset's tokens that are lost, or lie in a sample that was split."""
    return (figures["dropped_tokens"] + figures["truncated_tokens"] + figures["split_tokens"]) / figures["tokens"]


def best_strategy(compared: Mapping[Strategy, PlanSummary]) -> Strategy | None:
    """Choose a strategy: least damage to the data first, then least time, fewest packs and the most even mix.

    Each measure in turn keeps the strategies that are within a tolerance of the best. A tie goes to bfd.
    """
    # Taking the logarithm makes a tolerance relative: 0.01 is then 1%.
    measures: list[tuple[Callable[[PlanSummary], float], float]] = [
        (_damaged_share, 0.001),
        (lambda figures: math.log(time_per_token(figures)), 0.01),
        (lambda figures: math.log(figures["packs"]), 0.015),
        (lambda figures: figures.get("mix_distance", 0), 0),
    ]
    candidates = [strategy for strategy, figures in compared.items() if figures["packs"]]
    if not candidates:
        return None
    for measure, tolerance in measures:
        least = min(measure(compared[strategy]) for strategy in candidates)
        candidates = [strategy for strategy in candidates if measure(compared[strategy]) <= least + tolerance]
    return "bfd" if "bfd" in candidates else candidates[0]


def sweep_budgets(dataset: Dataset, settings: PlanSettings, progress: Progress = no_progress) -> BudgetSweep:
    """Try every strategy with budgets from a quarter of the chosen one to four times it."""
    part, budget = _thinned(dataset), settings.budget or dataset.budget
    smallest = part.tokens // _SWEPT_PACKS + 1
    budgets = sorted({min(max(round(budget * factor), smallest), LONGEST_SAMPLE) for factor in _BUDGET_FACTORS})
    figures: dict[Strategy, list[PlanSummary]] = {strategy: [] for strategy in STRATEGIES}
    for number, trial_budget in enumerate(budgets):
        progress(number / len(budgets), "Trying other budgets")
        trial_settings = settings.model_copy(update={"budget": trial_budget, "max_samples": None})
        for strategy, result in compare_strategies(part, trial_settings).items():
            figures[strategy].append(result)
    return BudgetSweep(budgets, figures, len(part))


def _thinned(dataset: Dataset) -> Dataset:
    """Shrink a large dataset to evenly spaced stretches of it. Some strategies depend on the order of neighbours."""
    if len(dataset) <= _SWEPT_SAMPLES:
        return dataset
    size = _SWEPT_SAMPLES // _STRETCHES
    starts = np.linspace(0, len(dataset) - size, _STRETCHES).astype(np.int64)
    return replace(dataset, kind=dataset.kind[(starts[:, None] + np.arange(size)).ravel()], config_of=None)
