"""The public call."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.model.config import known_fields
from seqviz.core.model.from_module import model_config_of
from seqviz.core.model.release import installed_transformers
from seqviz.core.progress import Progress, no_progress
from seqviz.core.validation.fields import display_value
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.formats.dumps.opened import dump_batch
from seqviz.formats.files import File
from seqviz.formats.opening import ContextArgument, as_batch, is_config, make_context, open_file, read_context
from seqviz.formats.storing import tensor_file
from seqviz.tracing.alone.comparing import compare_forms
from seqviz.tracing.inputs import (
    given_inputs,
    joined_inputs,
    mask_dtype,
    stored_inputs,
    subject_of,
    with_trainers_cache,
)
from seqviz.tracing.isolation import require_isolable
from seqviz.tracing.measuring import ForwardError, measured_batch
from seqviz.tracing.miniature import bounds
from seqviz.tracing.miniature.building import Miniature, built, planned
from seqviz.tracing.miniature.calling import miniature_inputs
from seqviz.tracing.miniature.thrift import MOST_SCORES_IN_FULL, thrifty_attention
from seqviz.tracing.rows import tensors_in
from seqviz.tracing.step import entry
from seqviz.tracing.streams import is_text_with_towers, may_have_other_streams, recorded_pass, with_towers_checked
from seqviz.tracing.subject import Forward, call_with
from seqviz.tracing.verdict import LEAK

_OTHER_BATCHES = "other batches"
# transformers' words, in later and in earlier releases, where a fallback is given boundaries
_NEEDS_FUSED = ("can't keep packed sequences apart", "`seq_idx` support requires fast path")
_FUSED = "the fused kernels that take `seq_idx` and offsets; the miniature ran the fallback without them"
_REPEATS_SKIPPED = "attention under one mask is alike in all layers, so only two of those were tested from end to end"


def trace(
    model: Any,
    batch: Any = None,
    context: ContextArgument = None,
    *,
    tokenizer: Any = None,
    forward: Forward | None = None,
    progress: Progress | None = None,
    step: Forward | None = None,
) -> Batch:
    """Measure what a model really does with a batch.

    Args:
        model: Any `nn.Module`, which is left as it was, even after a failure. Or a transformers config, its dict or its
            file, from which a miniature is built and traced under the context's `attn_implementation`. Or a Trainer,
            whose first step is run through its own code and undone, so that its loss is measured too.
        batch: Anything that `check` takes, or the model's own keyword arguments, such as latents and a caption's
            embeddings. The model is called as `model(**batch)`. A trainer needs none.
        context: Overrides of the model's config, as for `check`.
        tokenizer: Supplies the special ids, the words and the chat template.
        forward: A function that calls the model your own way, as `forward(batch)` or `forward(model, batch)`. If it
            returns a loss, that is measured too.
        progress: Called with the share of the work that is done, and with what is going on.
        step: Returns the loss of one optimizer step, as for `check`. `batch` is then the list of its micro-batches, of
            which the first that is packed is returned, or else the first.

    Returns:
        A `Batch` whose masks and positions are measured.

    Raises:
        SeqvizError: The forward pass fails, or it could not be undone, as for a sharded model.

    Example:
        >>> import seqviz
        >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
        >>> config = {"model_type": "llama", "num_hidden_layers": 1}
        >>> traced = seqviz.trace(config, batch)
        >>> traced.basis(), traced.mask().count()
        ('measured', 6)
    """
    if entry.is_trainer(model):
        if batch is not None or forward or step:
            raise SeqvizError("A trainer has its own batches and step. Leave out `batch`, `forward` and `step`.")
        return entry.traced_micro_batch(entry.measured_trainer(model, context, tokenizer, progress or no_progress))
    if step is not None:
        measured = entry.measured_function(batch, context, tokenizer, model, step, progress or no_progress)
        return entry.traced_micro_batch(measured)
    if batch is None:
        raise SeqvizError("Give the batch that the model is to be traced on, as `seqviz.trace(model, batch)`.")
    model_config, packing = read_context(context), make_context(tokenizer=tokenizer)
    report = progress or no_progress
    if isinstance(model, nn.Module):
        return _of_model(model, batch, model_config, packing, forward, report)
    if not isinstance(model, Mapping | str | os.PathLike) and not hasattr(model, "to_dict"):
        raise SeqvizError(f"A {type(model).__name__} cannot be traced. Give an nn.Module, or a transformers config.")
    if forward is not None:
        raise SeqvizError("A miniature is called as transformers calls it. Leave `forward` out, or give the model.")
    kernel = getattr(model, "_attn_implementation", None)
    return _of_config(
        read_context(model), batch, {"attn_implementation": kernel} if kernel else {}, model_config, packing, report
    )


def opened_for_model(given: Any, own: Mapping[str, Any], context: Mapping[str, Any], packing: PackContext) -> Batch:
    """The model's `own` facts win over the batch's, but for special ids, which a tokenizer knows better.

    The context wins over both.
    """
    batch = as_batch(given, context, packing)
    if batch.part(DumpInputs) is None and batch.config is not None:
        # A config's batch is packed anew whenever it changes, which would lose what is measured.
        batch = replace(open_file(File(batch.name, tensor_file(batch)), batch.context), name=batch.name)
    if batch.batch_names and (inputs := batch.part(DumpInputs)):
        name, others = batch.model_config.batch_name, len(batch.batch_names) - 1
        needs = f"a trace of their own: this is `{name}`, and `batch_name` in the context picks one of {others:,} more"
        alone = dump_batch(inputs.dump, batch.overrides, batch.context)
        batch = replace(alone, name=batch.name, not_observed=((_OTHER_BATCHES, needs),))
    others_left = tuple(each for each in batch.not_observed if each[0] == _OTHER_BATCHES)
    own = {key: value for key, value in own.items() if not key.endswith("_token_id") or batch.model_config.lacks(key)}
    if (inputs := batch.part(DumpInputs)) and "use_cache" in inputs.dump.fields:
        own = {key: value for key, value in own.items() if key != "use_cache"}
    overrides = {key: value for key, value in own.items() if value is not None} | known_fields(batch.overrides)
    return replace(batch.with_overrides(overrides), not_observed=others_left)


def marked_as_measured(traced: Batch, source: str) -> Batch:
    """Its facts are kept as its own, so that a later context adds to them. The count of layers is the measured one."""
    counted = {key: traced.source_model_config[key] for key in ("num_layers",) if key in traced.source_model_config}
    model_config = {**traced.source_model_config, **known_fields(traced.overrides), **counted}
    return replace(
        traced,
        source_model_config=model_config,
        overrides={},
        description=f"Measured on {source}. {traced.description}",
    )


def _of_model(
    model: nn.Module,
    given: Any,
    context: Mapping[str, Any],
    packing: PackContext,
    forward: Forward | None,
    report: Progress,
) -> Batch:
    require_isolable(model)
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        # Layers and findings are named after the model itself.
        model = model.module
    if not isinstance(given, Mapping) or is_config(given):
        return _of_text(model, given, context, packing, forward, report)
    try:
        text: Batch | None = opened_for_model(given, model_config_of(model), context, packing)
    except SeqvizError:
        if not any(True for _ in tensors_in(given)) or ("input_ids" in given and not may_have_other_streams({}, given)):
            raise
        text = None
    if text is not None and _names_its_tokens(text) and not may_have_other_streams(model_config_of(model), given):
        return _of_text(model, given, context, packing, forward, report)
    return _of_arguments(model, given, text, context, packing, forward, report)


def _names_its_tokens(text: Batch) -> bool:
    """Whether its keys say which tensor holds the tokens, so that this is no guess."""
    inputs = text.part(DumpInputs)
    is_guessed = any(finding.rule == "keys-unknown" for finding in text.findings)
    return inputs is None or (not is_guessed and ("input_ids" in inputs or "inputs_embeds" in inputs.dump.fields))


def _of_arguments(
    model: nn.Module,
    arguments: Mapping[str, Any],
    text: Batch | None,
    context: Mapping[str, Any],
    packing: PackContext,
    forward: Forward | None,
    report: Progress,
) -> Batch:
    """Record one pass to see which tokens the model has. If they are only a text's, trace that with gradients too.

    `text` is the arguments read as a batch of text, if they can be.
    """
    report(0.0, "Recording the forward pass")
    is_named = text is not None and _names_its_tokens(text)
    inputs = arguments
    if text is not None and is_named and text.part(DumpInputs) is not None:
        inputs = given_inputs(arguments, text, mask_dtype(model))
        inputs = joined_inputs(inputs, text) if forward is None else inputs
    looked_up: list[str] = []
    try:
        recording = recorded_pass(model, inputs, context, packing, forward)
        looked_up = [name for name in recording._looked_up_inputs if name in arguments]
        recorded, failure = recording.as_batch(), None
    except SeqvizError as error:
        recorded, failure = None, error
    if recorded is None or is_text_with_towers(recorded) or (is_named and text is not None and _is_packed(text)):
        if not is_named and len(looked_up) == 1:
            context = {**context, "keys": {looked_up[0]: "input_ids", **context.get("keys", {})}}
        is_of_vectors = text is not None and not any(finding.rule == "keys-unknown" for finding in text.findings)
        if is_named or len(looked_up) == 1 or (is_of_vectors and (recorded is None or _is_packed(text))):
            traced = _of_text(model, arguments, context, packing, forward, report)
            return traced if recorded is None else with_towers_checked(traced, recorded)
    if recorded is None:
        assert failure is not None
        raise failure
    compared = compare_forms(model, partial(call_with, model, forward), inputs, recorded, forward)
    report(1.0, "Done")
    return compared.applied_to(recorded)


def _is_packed(text: Any) -> bool:
    return len(text.view.later_starts) > 0


def _of_text(
    model: nn.Module,
    given: Any,
    context: Mapping[str, Any],
    packing: PackContext,
    forward: Forward | None,
    report: Progress,
) -> Batch:
    batch = opened_for_model(given, model_config_of(model), context, packing)
    is_own = isinstance(given, Mapping) and not is_config(given) and not batch.not_observed
    dtype = mask_dtype(model)
    inputs = given_inputs(given, batch, dtype) if is_own else stored_inputs(batch, dtype)
    if forward is None:
        inputs = with_trainers_cache(joined_inputs(inputs, batch), batch, model)
    subject = subject_of(model, inputs, batch, forward)
    report(0.0, "Running each sample alone")
    compared = compare_forms(model, subject.call, inputs, batch, forward)
    traced = compared.applied_to(measured_batch(subject, batch, report, compared.are_samples_apart))
    if forward is not None:
        traced = entry.with_measured_loss(traced, model, inputs, forward)
    return marked_as_measured(traced, type(getattr(model, "_orig_mod", model)).__name__)


def _of_config(
    config: Mapping[str, Any],
    given: Any,
    kernel: Mapping[str, Any],
    context: Mapping[str, Any],
    packing: PackContext,
    report: Progress,
) -> Batch:
    report(0.0, "Building the miniature")
    wanted = opened_for_model(given, known_fields(config) | dict(kernel), context, packing).model_config
    plan = planned(config, wanted.attn_implementation or None)
    # What the batch itself states of the cache wins over the config's default.
    own = known_fields(plan.values) | {"attn_implementation": plan.attn_implementation}
    if (cache := opened_for_model(given, {}, context, packing).model_config.use_cache) is not None:
        own["use_cache"] = cache
    batch = opened_for_model(given, own, context, packing)
    # A published config.json does not say whether training uses the cache. Where that matters, the miniature runs
    # without it, so that it finds only the leaks that there are either way.
    asks_for_cache = config.get("architectures") and len(batch.view.later_starts) > 0
    asks_for_cache = asks_for_cache and any("use_cache" in layer.needs for layer in batch.distinct_layers)
    if asks_for_cache:
        batch = opened_for_model(given, own | {"use_cache": False}, context, packing)
    rows, dense = batch.layout.row_lens, plan.attn_implementation in ("eager", "flex_attention")
    width, layers = int(rows.max()), batch.model_config.num_layers or 1
    bounds.require_small_batch(len(rows), width, layers, dense, plan.hidden_size)
    skips_repeats = not dense and len(rows) * width**2 * layers > MOST_SCORES_IN_FULL
    small = built(plan)
    batch = opened_for_model(batch, {"is_causal": model_config_of(small.model).get("is_causal")}, {}, PackContext())
    with (
        small.running(),
        thrifty_attention(small.model, skips_repeats),
        bounds.Deadline(bounds.TRACING_SECONDS, "Tracing the miniature"),
        torch.autocast("cpu", enabled=False),
    ):
        traced = _of_miniature(small, batch, report)
    if asks_for_cache:
        traced = replace(traced, not_observed=((LEAK, "use_cache"), *traced.not_observed))
    if skips_repeats:
        traced = replace(traced, assumptions=(*traced.assumptions, _REPEATS_SKIPPED))
    if plan.untested_class:
        needs = (
            f"a trace of the model itself: the config names {display_value(plan.untested_class)}, which is not part of "
            f"transformers, and transformers' {plan.model_class.__name__} was tested in its place"
        )
        traced = replace(traced, not_observed=(("the model's own class", needs), *traced.not_observed))
    name, release = plan.values["model_type"], installed_transformers()
    if (stated := wanted.transformers_release) not in ("", release) and _is_packed(batch):
        needs = f"a trace under transformers {stated}, which the batch states: this one ran under {release}"
        traced = replace(traced, not_observed=(*traced.not_observed, (LEAK, needs)))
    traced = replace(traced, assumptions=(*traced.assumptions, f"the model is {name} in transformers {release}"))
    return marked_as_measured(traced, f"a miniature of {name}, with random weights, on a CPU")


def _of_miniature(small: Miniature, batch: Batch, report: Progress) -> Batch:
    inputs, assumed = miniature_inputs(small, batch)
    subject = replace(subject_of(small.model, inputs, batch), is_miniature=True)
    gaps = [("trainer", assumed)] if assumed else []
    try:
        try:
            traced = measured_batch(subject, batch, report)
        except ForwardError as error:
            if not any(words in error.cause for words in _NEEDS_FUSED):
                raise
            small.hide_boundaries_from_states()
            has_both = {"seq_idx", "cu_seq_lens_q"} <= inputs.keys()
            traced = measured_batch(replace(subject, state_severity="note" if has_both else "error"), batch, report)
            gaps.append((LEAK, _FUSED))
    except ForwardError as error:
        raise SeqvizError(
            f"A miniature of `{small.values['model_type']}` could not run this batch ({error.cause}). Check that the "
            "config is this batch's, or trace the model itself."
        ) from None
    return replace(traced, not_observed=(*gaps, *traced.not_observed))
