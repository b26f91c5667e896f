"""From a dataset and settings to a plan."""

from dataclasses import replace

import numpy as np

from seqviz.analysis.cost import attention_flops, linear_flops
from seqviz.analysis.planning.dataset import Dataset
from seqviz.analysis.planning.pieces import Pieces, fitted, wrapped
from seqviz.analysis.planning.plans import Plan
from seqviz.analysis.planning.settings import COUNTING_STRATEGIES, PlanSettings
from seqviz.analysis.planning.strategies import in_order
from seqviz.analysis.planning.strategies.balanced import balanced
from seqviz.analysis.planning.strategies.best_fit import best_fit_decreasing
from seqviz.core.errors import SeqvizError
from seqviz.core.progress import Progress, no_progress
from seqviz.core.run_lengths import Floats, Ints

_NO_BUDGET = 2**62  # larger than any pack


def make_plan(dataset: Dataset, settings: PlanSettings, progress: Progress = no_progress) -> Plan:
    """Run the chosen strategy on the dataset."""
    if settings.max_samples and settings.strategy not in COUNTING_STRATEGIES:
        raise SeqvizError(
            f"Only padded and cosmos cap the number of samples, not {settings.strategy}. Leave the cap out."
        )
    # With a cap on samples and no budget, tokens are not limited, and the largest pack is reported as the budget.
    count_only = bool(settings.max_samples and not settings.budget)
    budget = _NO_BUDGET if count_only else (settings.budget or dataset.budget)
    progress(0, "Packing")
    pieces, pack = _run_strategy(dataset, settings, budget, progress)
    kept = pack != in_order.DROPPED
    if not kept.all():
        pieces, pack = pieces[kept], pack[kept]
    plan = Plan(dataset, settings, budget, pieces, pack)
    if count_only:
        plan = replace(plan, budget=int((plan.pack_tokens + plan.pack_padding).max(initial=1)))
    # The balanced strategy shuffles whole steps itself. Shuffling its packs would undo the balance.
    if settings.shuffle and settings.strategy != "balanced":
        plan = replace(plan, pack=np.random.default_rng(settings.seed).permutation(plan.packs)[pack])
    return plan


def _run_strategy(dataset: Dataset, settings: PlanSettings, budget: int, progress: Progress) -> tuple[Pieces, Ints]:
    """Return the pieces to place and the pack of each, which may be DROPPED."""
    if settings.strategy == "wrapped":
        return wrapped(dataset.lengths, budget)
    if settings.strategy in ("cosmos", "bagel"):
        # These two have their own rules for a sample that is too long.
        pieces = Pieces.whole(dataset.lengths)
    else:
        pieces = fitted(dataset.lengths, budget, settings.overflow)
    lengths = pieces.length
    match settings.strategy:
        case "padded":
            return pieces, in_order.padded(lengths, budget, settings.max_samples)
        case "sequential":
            return pieces, in_order.sequential(lengths, budget)
        case "cosmos":
            return pieces, in_order.cosmos(lengths, budget, settings.lookahead, settings.max_samples, progress)
        case "bagel":
            return pieces, in_order.bagel(lengths, budget, progress)
        case "bfd":
            return pieces, best_fit_decreasing(lengths, budget)
        case "balanced":
            return pieces, balanced(
                lengths, _flops(dataset, pieces), budget, settings.ranks or 1, settings.seed, progress
            )


def _flops(dataset: Dataset, pieces: Pieces) -> Floats:
    """Count each piece's FLOPs in one layer."""
    pairs = pieces.priced(dataset, lambda prices: prices.pairs)
    return attention_flops(pairs, dataset.model) + linear_flops(pieces.length.astype(np.float64), dataset.model)
