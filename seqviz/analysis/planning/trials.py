"""Trying every strategy, and a range of budgets."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqviz.analysis.planning.dataset import LONGEST_SAMPLE, Dataset
from seqviz.analysis.planning.planner import make_plan
from seqviz.analysis.planning.settings import STRATEGIES, Settings, Strategy
from seqviz.core.errors import SeqvizError
from seqviz.core.progress import Progress, no_progress, progress_of_part

Figures = dict[str, Any]
"""What `Plan.to_dict` gives."""

_SWEPT_SAMPLES = 30_000
_SWEPT_PACKS = 500_000  # budgets that would make more are not tried
_STRETCHES = 30
_BUDGET_FACTORS = (1 / 4, 3 / 8, 1 / 2, 3 / 4, 1, 3 / 2, 2, 3, 4)


@dataclass(frozen=True)
class BudgetSweep:
    budgets: list[int]
    figures: dict[Strategy, list[Figures]]
    samples: int  # how many were planned


def compare_strategies(
    dataset: Dataset, settings: Settings, progress: Progress = no_progress
) -> dict[Strategy, Figures]:
    """A cap on samples stays with the chosen strategy. One that would pass the limit on cuts is left out."""
    compared = {}
    for number, strategy in enumerate(STRATEGIES):
        report = progress_of_part(progress, number, len(STRATEGIES), f"Trying {strategy}")
        own = {} if strategy == settings.strategy else {"strategy": strategy, "max_samples": None}
        with suppress(SeqvizError):
            compared[strategy] = make_plan(dataset, settings.model_copy(update=own), report).to_dict()
    return compared


def lost_share(figures: Figures) -> float:
    """Of the dataset's tokens, those that are in no pack."""
    return (figures["tokens"] - figures["packed_tokens"]) / max(figures["tokens"], 1)


def time_per_token(figures: Figures) -> float:
    """FLOPs, done or waited for, for each token that is trained on."""
    return figures["flops"] / (1 - figures.get("idle", 0)) / figures["packed_tokens"] if figures["packs"] else math.inf


def best_strategy(compared: Mapping[Strategy, Figures]) -> Strategy | None:
    """Each measure in turn keeps the strategies that are about as good by it as the best."""
    measures: list[tuple[Callable[[Figures], float], float]] = [
        (
            lambda each: (each["dropped_tokens"] + each["truncated_tokens"] + each["split_tokens"]) / each["tokens"],
            0.001,
        ),
        (lambda each: math.log(time_per_token(each)), 0.01),
        (lambda each: math.log(each["packs"]), 0.015),
        (lambda each: each.get("mix_distance", 0), 0),
    ]
    left = {strategy: figures for strategy, figures in compared.items() if figures["packs"]}
    for measure, tolerance in measures:
        least = min(map(measure, left.values()), default=0)
        left = {strategy: figures for strategy, figures in left.items() if measure(figures) <= least + tolerance}
    return min(left, key=lambda strategy: strategy != "bfd", default=None)


def sweep_budgets(dataset: Dataset, settings: Settings, progress: Progress = no_progress) -> BudgetSweep:
    """From a quarter of the budget to four times it."""
    part, budget = _thinned(dataset), settings.budget or dataset.budget
    smallest = part.tokens // _SWEPT_PACKS + 1
    budgets = sorted({min(max(round(budget * factor), smallest), LONGEST_SAMPLE) for factor in _BUDGET_FACTORS})
    figures: dict[Strategy, list[Figures]] = {strategy: [] for strategy in STRATEGIES}
    for number, each in enumerate(budgets):
        progress(number / len(budgets), "Trying other budgets")
        tried = settings.model_copy(update={"budget": each, "max_samples": None})
        for strategy, found in compare_strategies(part, tried).items():
            figures[strategy].append(found)
    return BudgetSweep(budgets, figures, len(part))


def _thinned(dataset: Dataset) -> Dataset:
    """Stretches from all through a large dataset, so that neighbours stay neighbours."""
    if len(dataset) <= _SWEPT_SAMPLES:
        return dataset
    size = _SWEPT_SAMPLES // _STRETCHES
    starts = np.linspace(0, len(dataset) - size, _STRETCHES).astype(np.int64)
    return replace(dataset, kind=dataset.kind[(starts[:, None] + np.arange(size)).ravel()], config_of=None)
