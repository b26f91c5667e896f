"""Tracing a model whose inputs are more than a text: latents and a caption, an encoder and a decoder, or a tower.

Such a trace is a recording of one pass, which seqviz makes itself and then undoes.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqviz.core.batch import Batch, PackContext
from seqviz.core.batch.leaks import LEAK_RULE, leaking_layers
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding, Modality
from seqviz.core.layout.naming import describe_token
from seqviz.core.layout.streams import TOWER, with_role
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.run_lengths import indexes_to_flags
from seqviz.tracing.gradients import first_words
from seqviz.tracing.isolation import isolated
from seqviz.tracing.measuring import ForwardError
from seqviz.tracing.recorder.batch import LAYER_MASKS
from seqviz.tracing.recorder.recording import Recording
from seqviz.tracing.recording import LEFT_OUT_TOWER
from seqviz.tracing.rows import TokenAxes, tensors_in
from seqviz.tracing.subject import Forward, ModelUnderTest

_TEXT_INPUTS = ("inputs_embeds", "position_ids", "labels")


def may_have_other_streams(model_config: Mapping[str, Any], arguments: Mapping[str, Any]) -> bool:
    """Whether it is worth a pass to see if the model has other tokens than those of its text."""
    if model_config.get("is_encoder_decoder") or "decoder_input_ids" in arguments:
        return True
    others = [value for name, value in arguments.items() if name not in _TEXT_INPUTS and "mask" not in name]
    # One number for each token, such as an advantage or a reference's log-probability, is no stream.
    ids = arguments.get("input_ids")
    rows = getattr(ids, "shape", (0,))[0]
    floats = [tensor for tensor in tensors_in(others) if tensor.is_floating_point()]
    return any(tensor.ndim > 2 or (tensor.ndim == 2 and len(tensor) != rows) for tensor in floats)


def recorded_pass(
    model: nn.Module,
    arguments: Mapping[str, Any],
    overrides: Mapping[str, Any],
    context: PackContext,
    forward: Forward | None,
) -> Recording:
    """Record `model(**arguments)`, and leave the model as it was."""
    subject = ModelUnderTest(model, arguments, TokenAxes(0, 0), (), np.zeros(0, dtype=bool), forward)
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # it cannot be looked into, and this pass's numbers do not matter
    try:
        try:
            return _recorded(subject, overrides, context)
        except ForwardError:
            # FlexAttention on a CPU, for one, runs only without gradients.
            return _recorded(replace(subject, with_gradients=False), overrides, context)
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)


def _recorded(subject: ModelUnderTest, overrides: Mapping[str, Any], context: PackContext) -> Recording:
    with (
        torch.inference_mode(False),
        # Models take other paths without gradients, so these stay on although no activation is kept.
        torch.set_grad_enabled(subject.with_gradients),
        torch.autograd.graph.saved_tensors_hooks(_dropped, _dropped),
        warnings.catch_warnings(action="ignore"),
        torch.compiler.set_stance("force_eager"),
        isolated(subject.model, subject.forward),
    ):
        inputs = subject.fresh_inputs()
        with Recording(subject.model, overrides, context, runs_eagerly=True) as recording:
            try:
                subject.call(inputs)
            except SeqvizError:
                raise
            except Exception as error:  # the model is the user's own code
                raise ForwardError(first_words(error)) from error
    return recording


def _dropped(_: Tensor) -> Any:
    return None


def is_text_with_towers(recorded: Batch) -> bool:
    """Whether all of its tokens are those of one text, or of towers whose output is written into that text."""
    if not recorded.traits.streams:
        return True
    kinds = [kind for kind in recorded.layout.kinds if kind.modality != Modality.PADDING]
    labels = {kind.label for kind in kinds if kind.role != TOWER}
    return len(labels) == 1 or sum(not _belongs_to_a_tower(recorded, label) for label in labels) == 1


def _belongs_to_a_tower(recorded: Batch, label: str) -> bool:
    """Whether a stream reads a tower and meets no other stream, as the learnt query of SigLIP's pooling head does."""
    layout = recorded.layout
    is_own = np.repeat(
        np.array([kind.label == label for kind in layout.kinds])[layout.segments.kind], layout.segments.length
    )
    is_tower = with_role(layout, TOWER)
    is_other = ~is_own & ~is_tower
    masks = [layer.mask for layer in recorded.distinct_layers]
    if any((mask.seen_by(is_own) & is_other).any() or (mask.seen_by(is_other) & is_own).any() for mask in masks):
        return False
    return any((mask.seen_by(is_own) & is_tower).any() for mask in masks)


def with_towers_checked(traced: Batch, recorded: Batch) -> Batch:
    """Give the trace of a text what the recording shows of its towers, in place of listing them as left out."""
    if not any(kind.role == TOWER for kind in recorded.layout.kinds):
        return traced
    # Gradients from the text's embeddings say nothing of a tower, so what the recording could not settle stays open.
    open_questions = [("tower", needs) for name, needs in recorded.not_observed if name in (LAYER_MASKS, LEAK_RULE)]
    layout, findings = recorded.layout, []
    is_tower = with_role(layout, TOWER)
    for layer, _, pairs in leaking_layers(recorded.distinct_layers, layout):
        queries = np.flatnonzero((keys_per_query(pairs) > 0) & is_tower)
        if len(queries):
            key = int(pairs.seen_by(indexes_to_flags(queries[:1], layout.length)).argmax())
            message = (
                f"In the tower `{layer.name}`, {describe_token(layout, int(queries[0]))} reads "
                f"{describe_token(layout, key)}. One sample's features then depend on another's."
            )
            fix = "Give the tower the boundaries of its items, as cu_seqlens or as a block-diagonal mask."
            findings.append(Finding(LEAK_RULE, "error", message, fix, topic="mask"))
            break
    return replace(
        traced,
        findings=(*traced.findings, *findings),
        not_observed=(*(gap for gap in traced.not_observed if gap[0] != LEFT_OUT_TOWER), *open_questions),
    )
