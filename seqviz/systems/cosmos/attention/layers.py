"""Attach Cosmos's attention to a batch: the mask of each layer, and the findings about it."""

from dataclasses import replace
from functools import partial
from typing import TypeVar

from seqviz.core.batch import Basis, Batch, Layer
from seqviz.core.errors import SeqvizError
from seqviz.core.model.shape import ModelShape
from seqviz.systems.cosmos.attention.faults import runtime_findings
from seqviz.systems.cosmos.attention.runtime import AttentionRuntime, VisionItems, plan_runtime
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
    """Return a copy of `batch` with its layers, their findings, and the `AttentionRuntime` as one of its parts.

    The model's numbers of layers and heads are checked against `attention` only if the user stated them.
    `assumption` says what had to be guessed about the attention, if anything.
    """
    parameters = attention.natten_parameter_list
    num_heads = model.num_heads if "num_heads" in model.model_fields_set else None
    num_layers = model.num_layers
    states_num_layers = num_layers and "num_layers" in model.model_fields_set
    if isinstance(parameters, list | tuple) and parameters and not states_num_layers:
        num_layers = len(parameters)
    settings = {name: value for name, value in attention if name != "rule"}  # a rule is applied after packing
    try:
        runtime = plan_runtime(batch.layout, items, num_layers=num_layers or 1, release=release, **settings)
    except SeqvizError as error:
        # Put the config's section in front of each key. Only control_weights lies outside `attention`.
        raise SeqvizError(
            f"{'samples[0].vision' if problem.startswith('control_weights') else 'attention'}.{problem}"
            for problem in error.problems
        ) from None
    # Layers with the same windows share one Layer, so that their mask is built once.
    layer_of_windows: dict[int, Layer] = {}
    for number, windows in enumerate(runtime.windows):
        if id(windows) not in layer_of_windows:
            basis: Basis = "assumed" if assumption else "specified"
            layer_of_windows[id(windows)] = Layer(
                partial(runtime.mask, number), basis, name=_layer_name(runtime, number), assumption=assumption
            )
    model_config = {"num_layers": num_layers, "attn_implementation": attention.implementation}
    # In a model config, a scope means that multiview attention is on, so clear it otherwise.
    scope = {} if runtime.implementation == "multiview" else {"attention_scope": None}
    return replace(
        batch,
        layers=tuple(layer_of_windows[id(windows)] for windows in runtime.windows),
        source_model_config={
            **batch.source_model_config,
            **{name: value for name, value in model_config.items() if value},
            **scope,
        },
        zeroed=runtime.zeroed,
        findings=(*runtime_findings(runtime, num_heads), *batch.findings),
        parts=(*batch.parts, runtime),
    )


def _layer_name(runtime: AttentionRuntime, layer: int) -> str:
    if runtime.media.has_several_controls:
        return "several controls"
    if runtime.implementation == "multiview":
        return f"multiview, {runtime.attention_scope}"
    if runtime.implementation == "flex" and runtime.release == AUGUST_2026:
        return "declared"
    if runtime.media.temporal_causal:
        return f"{runtime.implementation}, frame-causal"
    windows = runtime.windows[layer]
    rule = str(next(iter(windows.values()))) if windows else "dense"
    return f"{runtime.implementation}, {rule}"
