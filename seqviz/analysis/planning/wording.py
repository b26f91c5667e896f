"""A plan's figures in words, for the terminal and the page alike."""

from collections.abc import Mapping

from seqviz.analysis.cost import format_bytes, format_flops
from seqviz.analysis.planning.dataset import Dataset
from seqviz.analysis.planning.settings import Strategy
from seqviz.analysis.planning.trials import Figures, best_strategy, lost_share, time_per_token
from seqviz.core.layout.naming import percent, pluralize

NONE = "none"
DROPPED = "Dropped"
"""The key of the one figure that is shown even when it is NONE, since it says that no data was lost."""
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
    """Which columns were read, if it came from a table."""
    read = [f"`{name}`" + f" as {role}" * (name != role) for role, name in dataset.columns.items()]
    others = [f"`{name[:40]}`" for name in dataset.headers if name.strip() and name not in dataset.columns.values()]
    rest = f" Not read: {', '.join(others[:12])}{', …' * (len(others) > 12)}." if others else ""
    return [f"Columns read: {', '.join(read)}.{rest}"] * bool(read)


def format_difference(figures: Figures) -> list[str]:
    """Where, on this dataset, the strategy does not do what its namesake does."""
    strategy = figures["strategy"]
    if strategy == "bfd" and figures["dropped_tokens"]:
        return ["TRL's bfd truncates the long samples that are dropped here. For its rule, set overflow to `truncate`."]
    if strategy in ("bfd", "wrapped") and figures["samples"] > _TRL_ROWS:
        return [f"TRL's {strategy} packs {_TRL_ROWS:,} rows at a time, so it may make a few more packs."]
    return []


def format_plan(figures: Figures) -> dict[str, str]:
    """By label."""
    spelt = {
        "Packs": f"{figures['packs']:,}",
        "Lower bound": f"{figures['lower_bound']:,}",
        "Fill": percent(figures["fill"], 1),
    }
    if "idle" in figures:
        spelt |= {"Idle": format_per_step(figures, "idle"), "Mix distance": format_per_step(figures, "mix_distance")}
    for fate, label in (("dropped", DROPPED), ("truncated", "Truncated"), ("split", "Split")):
        tokens = pluralize(figures[f"{fate}_tokens"], "token") + (" lost" if fate == "truncated" else "")
        spelt[label] = f"{figures[fate]:,} ({tokens})" if figures[fate] else NONE
    return spelt | {
        "Padding": pluralize(figures["padding_tokens"], "token") if figures["padding_tokens"] else NONE,
        "With loss": percent(figures["loss_share"], 1),
        "Attention": format_flops(figures["attention_flops"]),
        "Linear": format_flops(figures["linear_flops"]),
        "KV, largest pack": format_bytes(figures["kv_bytes"]),
    }


def format_advice(compared: Mapping[Strategy, Figures], chosen: Strategy) -> str:
    best = best_strategy(compared)
    if best is None:
        return "Every strategy drops every sample."
    advice = f"{best} does best here"
    if (lost := lost_share(compared[best])) >= 0.01:
        return f"{advice}, but loses {lost:.0%} of the tokens. Raise the budget, or split samples."
    saving = 1 - time_per_token(compared[best]) / time_per_token(compared.get(chosen, compared[best]))
    if 0.005 <= saving < 1:
        return f"{advice}: {saving:.0%} less GPU time per token than {chosen}."
    return f"{advice}, of those that cut and lose the fewest tokens."


def format_per_step(figures: Figures, name: str) -> str:
    return percent(figures[name], 1) if figures["steps"] else "no full step"
