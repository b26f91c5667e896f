"""From a recording's steps to a batch's layers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from torch import nn

from seqviz.core.batch import Layer
from seqviz.core.batch.layers import LayerKind, declared_mask
from seqviz.core.layout import Layout, Severity
from seqviz.core.masks import Blocks, Mask
from seqviz.core.run_lengths import ints
from seqviz.tracing.documents import Documents
from seqviz.tracing.gradients import Gradients
from seqviz.tracing.kernels import banded, union
from seqviz.tracing.states import Path, hides_attention, state_beside_attention, state_of
from seqviz.tracing.steps import ForwardStep

_EACH_TOKEN_ALONE = (nn.Linear, nn.Embedding, nn.LayerNorm, nn.RMSNorm, nn.Dropout, nn.Identity)
_UNSEEN = "its mask could not be observed, so the intended one is drawn"


@dataclass(frozen=True, eq=False)
class Measured:
    """One layer."""

    step: ForwardStep
    kind: LayerKind
    blocks: Blocks | None  # None where they could not be observed
    path: Path | None = None  # by which it crosses documents, if not by its attention's mask


def measured_layers(
    steps: Sequence[ForwardStep], gradients: Gradients | None, documents: Documents, leaks: bool
) -> list[Measured]:
    """`leaks`: whether the model as a whole does. If not, no layer with attention is searched for other paths."""
    length = len(documents.real)
    found = {step: _layers_in(step, gradients, documents, leaks) for step in steps}
    layer_classes = {type(step.module) for step, own in found.items() if own and step.is_block}
    layers: list[Measured] = []
    for step, own in found.items():
        if not own and type(step.module) in layer_classes and (step.start or gradients is None):
            alone = banded(ints([0]), ints([length]), 0, 0)
            own = [Measured(step, "feed-forward", alone) if gradients else Measured(step, "recurrent", None)]
        layers += own
    return layers


def _layers_in(step: ForwardStep, gradients: Gradients | None, documents: Documents, leaks: bool) -> list[Measured]:
    length = len(documents.real)
    if step.unread:
        return [Measured(step, "attention", None)]
    if len(step.attention) > 1 and not step.is_block:
        return [Measured(step, "attention", blocks) for blocks in step.attention]
    if step.attention:
        blocks = union(step.attention, length)
        state = (
            state_beside_attention(step, Mask(length, blocks), gradients, documents) if gradients and leaks else None
        )
        if state is None:
            return [Measured(step, "attention", blocks)]
        return [Measured(step, state.kind, union([blocks, state.blocks], length), state.leak_path)]
    if gradients is None or isinstance(step.module, _EACH_TOKEN_ALONE):
        kind: LayerKind = "recurrent" if step.scanned or step.fused else "convolution"
        return [Measured(step, kind, None)] if step.scanned or step.fused or step.convolved else []
    if not (step.start and step.end) or (state := state_of(step, gradients, documents)) is None:
        return []
    if hides_attention(step):
        return [Measured(step, "attention", None)]
    return [Measured(step, state.kind, state.blocks, state.leak_path)]


def batch_layers(
    measured: Sequence[Measured], layout: Layout, names: Sequence[str], state_severity: Severity
) -> tuple[Layer, ...]:
    """Layers that are alike become one value. `names` are the config's `layer_types`."""
    shared: dict[Any, Layer] = {}
    layers = []
    for number, each in enumerate(measured):
        name = names[number] if len(names) == len(measured) else ""
        if each.blocks is None:
            layer = Layer(partial(declared_mask, layout), "assumed", each.kind, name, _UNSEEN)
        else:
            severity = state_severity if each.path else "error"
            layer = Layer(
                partial(Mask, layout.length, each.blocks), "measured", each.kind, name, leak_severity=severity
            )
        every_head = each.step.every_head.get(each.blocks) if each.blocks is not None else None
        if every_head is not None:
            layer = replace(layer, make_every_head=partial(Mask, layout.length, every_head))
        layers.append(shared.setdefault((each.kind, name, _content(each.blocks), _content(every_head)), layer))
    return tuple(layers) or (Layer(partial(declared_mask, layout), "assumed", assumption=_UNSEEN),)


def _content(blocks: Blocks | None) -> Any:
    if blocks is None or blocks.grids:
        return blocks
    return tuple(getattr(blocks, each.name).tobytes() for each in fields(blocks) if each.name != "grids")
