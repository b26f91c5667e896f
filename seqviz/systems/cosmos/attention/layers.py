"""Cosmos's attention as a batch's layers."""

from dataclasses import replace
from functools import partial
from typing import TypeVar

from seqviz.core.batch import Basis, Batch, Layer
from seqviz.core.errors import SeqvizError
from seqviz.core.model.shape import ModelShape
from seqviz.systems.cosmos.attention.faults import runtime_findings
from seqviz.systems.cosmos.attention.runtime import Runtime, VisionItems, plan_runtime
from seqviz.systems.cosmos.schema import AUGUST_2026, Attention, Release

B = TypeVar("B", bound=Batch)


def with_attention(
    batch: B,
    items: VisionItems,
    attention: Attention,
    model: ModelShape,
    assumption: str = "",
    release: Release = "original",
) -> B:
    """The `Runtime` becomes one of its parts. Only figures that the user states are held against it."""
    parameters, stated = attention.natten_parameter_list, model.model_fields_set
    count = model.num_layers
    if isinstance(parameters, list | tuple) and parameters and not (count and "num_layers" in stated):
        count = len(parameters)
    try:
        runtime = plan_runtime(batch.layout, items, num_layers=count or 1, release=release, **dict(attention))
    except SeqvizError as error:
        raise SeqvizError(
            f"{'samples[0].vision' if problem.startswith('control_weights') else 'attention'}.{problem}"
            for problem in error.problems
        ) from None
    alike: dict[int, Layer] = {}
    for number, windows in enumerate(runtime.windows):
        if id(windows) not in alike:
            basis: Basis = "assumed" if assumption else "specified"
            alike[id(windows)] = Layer(
                partial(runtime.mask, number), basis, name=_name(runtime, number), assumption=assumption
            )
    model_config = {"num_layers": count, "attn_implementation": attention.implementation}
    # As a fact, a scope says that multiview is on.
    scope = {} if runtime.implementation == "multiview" else {"attention_scope": None}
    return replace(
        batch,
        layers=tuple(alike[id(windows)] for windows in runtime.windows),
        source_model_config={
            **batch.source_model_config,
            **{name: value for name, value in model_config.items() if value},
            **scope,
        },
        zeroed=runtime.zeroed,
        findings=(*runtime_findings(runtime, model.num_heads if "num_heads" in stated else None), *batch.findings),
        parts=(*batch.parts, runtime),
    )


def _name(runtime: Runtime, layer: int) -> str:
    if runtime.media.has_several_controls:
        return "several controls"
    if runtime.implementation == "multiview":
        return f"multiview, {runtime.attention_scope}"
    if runtime.implementation == "flex" and runtime.release == AUGUST_2026:
        return "declared"
    windows = runtime.windows[layer]
    rule = str(next(iter(windows.values()))) if windows else "dense"
    return f"{runtime.implementation}, {'frame-causal' if runtime.media.temporal_causal else rule}"
