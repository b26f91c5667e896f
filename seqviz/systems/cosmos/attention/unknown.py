"""What seqviz says of a mask when a later Cosmos has something that may change it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar, get_args

from seqviz.core.batch import Batch
from seqviz.systems.cosmos.schema import Scope

B = TypeVar("B", bound=Batch)

_MOST_NAMED = 4


def unknown_scope(scope: str | None) -> list[str]:
    """The setting, as it is shown to the user, if this is a scope that seqviz has no rule for."""
    return [] if scope is None or scope in get_args(Scope) else [f"attention_scope: {scope}"]


def with_unknown_effects(batch: B, unknown: Sequence[str]) -> B:
    """Mark every layer as assumed, and leave the verdict incomplete. `unknown` names keys, settings and streams."""
    if not unknown:
        return batch
    named = ", ".join(f"`{name[:60]}`" for name in unknown[:_MOST_NAMED])
    if len(unknown) > _MOST_NAMED:
        named += f" and {len(unknown) - _MOST_NAMED:,} more"
    guess = f"the mask is drawn without whatever else {named} may do to it"
    needs = f"a recording, `with seqviz.record(model)`, since seqviz does not know what {named} may do to the mask"
    assumed = {}
    for layer in batch.distinct_layers:
        assumption = f"{layer.assumption}; {guess}" if layer.assumption else guess
        assumed[layer] = replace(layer, basis="assumed", assumption=assumption, undecided=needs)
    return replace(batch, layers=tuple(assumed[layer] for layer in batch.layers))
