"""Describing a plan in words. The command line and the app share this text."""

from collections.abc import Mapping

from seqviz.analysis.cost import format_bytes, format_flops
from seqviz.analysis.planning.dataset import Dataset
from seqviz.analysis.planning.settings import Strategy
from seqviz.analysis.planning.trials import PlanSummary, best_strategy, lost_share, time_per_token
from seqviz.core.layout.naming import percent, pluralize

NONE = "none"
DROPPED = "Dropped"
"""The key of the one figure that is shown even when it is NONE, since it says that no data was lost."""
_MOST_COLUMNS_LISTED = 12
_TRL_ROWS = 1_000  # the default batch of `Dataset.map`

RULES: dict[Strategy, str] = {
    "padded": "Fixed-size batches in order, padded to the longest.",
    "sequential": "In order; a pack closes when the next sample does not fit.",
    "cosmos": "In order, looking ahead past samples that do not fit, as Cosmos does.",
    "bagel": "In order, with BAGEL's buffer and limits scaled to the budget.",
    "bfd": "Best fit, longest first, over the whole table. TRL's truncates long samples, and packs 1,000 at a time.",
    "wrapped": "Concatenated and cut, which splits samples.",
    "balanced": "As full as bfd, with the packs of a step equal in compute.",
}


def format_columns(dataset: Dataset) -> list[str]:
    """Say which columns were read and which were not. The list is empty if the dataset is not from a table."""
    if not dataset.columns:
        return []
    read = [f"`{name}`" if name == role else f"`{name}` as {role}" for role, name in dataset.columns.items()]
    text = f"Columns read: {', '.join(read)}."
    unread = [f"`{name[:40]}`" for name in dataset.headers if name.strip() and name not in dataset.columns.values()]
    if len(unread) > _MOST_COLUMNS_LISTED:
        unread[_MOST_COLUMNS_LISTED:] = ["…"]
    if unread:
        text += f" Not read: {', '.join(unread)}."
    return [text]


def format_difference(figures: PlanSummary) -> list[str]:
    """Say where TRL's strategy of the same name would give another result on this dataset, if it would."""
    strategy = figures["strategy"]
    if strategy == "bfd" and figures["dropped_tokens"]:
        return ["TRL's bfd truncates the long samples that are dropped here. For its rule, set overflow to `truncate`."]
    if strategy in ("bfd", "wrapped") and figures["samples"] > _TRL_ROWS:
        return [f"TRL's {strategy} packs {_TRL_ROWS:,} rows at a time, so it may make a few more packs."]
    return []


def format_plan(figures: PlanSummary) -> dict[str, str]:
    """Format a plan's figures for display, keyed by their labels."""
    texts = {
        "Packs": f"{figures['packs']:,}",
        "Lower bound": f"{figures['lower_bound']:,}",
        "Fill": percent(figures["fill"], 1),
    }
    if "idle" in figures:
        texts |= {"Idle": format_per_step(figures, "idle"), "Mix distance": format_per_step(figures, "mix_distance")}
    for key, label in (("dropped", DROPPED), ("truncated", "Truncated"), ("split", "Split")):
        tokens = pluralize(figures[f"{key}_tokens"], "token")
        if key == "truncated":
            tokens += " lost"
        texts[label] = f"{figures[key]:,} ({tokens})" if figures[key] else NONE
    return texts | {
        "Padding": pluralize(figures["padding_tokens"], "token") if figures["padding_tokens"] else NONE,
        "With loss": percent(figures["loss_share"], 1),
        "Attention": format_flops(figures["attention_flops"]),
        "Linear": format_flops(figures["linear_flops"]),
        "KV, largest pack": format_bytes(figures["kv_bytes"]),
    }


def format_advice(compared: Mapping[Strategy, PlanSummary], chosen: Strategy) -> str:
    """Recommend a strategy in one sentence, and say what it saves over the chosen one."""
    best = best_strategy(compared)
    if best is None:
        return "Every strategy drops every sample."
    advice = f"{best} does best here"
    lost = lost_share(compared[best])
    if lost >= 0.01:
        return f"{advice}, but loses {lost:.0%} of the tokens. Raise the budget, or split samples."
    saving = 1 - time_per_token(compared[best]) / time_per_token(compared.get(chosen, compared[best]))
    if 0.005 <= saving < 1:
        return f"{advice}: {saving:.0%} less GPU time per token than {chosen}."
    return f"{advice}, of those that cut and lose the fewest tokens."


def format_per_step(figures: PlanSummary, name: str) -> str:
    """Format a share, such as `idle`, that is defined only if the plan fills at least one step."""
    return percent(figures[name], 1) if figures["steps"] else "no full step"
