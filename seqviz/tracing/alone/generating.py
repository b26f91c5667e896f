"""Generating a rollout's own completions again, token by token from a cache, to compare with the training pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqviz.core.batch import Batch
from seqviz.core.layout.completions import Completions
from seqviz.core.run_lengths import Ints
from seqviz.tracing.alone.forms import NO_TOKEN, Form
from seqviz.tracing.alone.passes import Pass, Runner
from seqviz.tracing.step.calls import ModelCall

MOST_NEW_TOKENS = 32  # each takes a pass of its own


def is_rollout(batch: Batch) -> bool:
    completions = batch.part(Completions)
    return completions is not None and completions.generated and completions.first is not None


def generation_problem(model: Any, batch: Batch) -> str:
    """What it would take to generate the batch's completions. Empty if they can be."""
    completions = batch.part(Completions)
    if not hasattr(model, "generate") or not hasattr(model, "generation_config"):
        return "a model with transformers' `generate`"
    if batch.view.media or batch.view.ids is None or len(completions or ()) != len(batch.layout.row_lens):
        return "rollouts of text alone, with one in each row"
    return ""


def generated_pass(runner: Runner, model: nn.Module, batch: Batch, whole: Form) -> Pass:
    """Call `generate` on the batch's padded prompts, and make it pick the batch's own tokens."""
    completions, ids = batch.part(Completions), whole.ids
    assert completions is not None and completions.first is not None and ids is not None
    is_real = ~batch.view.padding.reshape(ids.shape)
    # Where prompts end in different columns, the rest of the longer ones is generated too.
    prompt = int(max((completions.first - completions.edges[:-1]).min(), is_real.argmax(axis=1).max() + 1))
    done = 0  # columns that the cache holds
    follows_batch = np.ones(len(ids), dtype=bool)

    def force(so_far: Tensor, scores: Tensor) -> Tensor:
        wanted = torch.tensor(ids[:, min(so_far.shape[1], ids.shape[1] - 1), None], device=scores.device)
        return torch.full_like(scores, -torch.inf).scatter(1, wanted, 0.0)

    def generate(inputs: dict[str, Any]) -> None:
        options = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True}
        count = max(1, min(MOST_NEW_TOKENS, ids.shape[1] - prompt))
        model.generate(**inputs, **options, max_new_tokens=count, logits_processor=[force])  # type: ignore[operator]

    def locate(call: ModelCall) -> Ints:
        nonlocal done
        # A model without a cache is given the whole text again.
        start = 0 if call.shape[1] > done else done
        columns = slice(start, start + call.shape[1])
        done = columns.stop
        if call.ids is None or call.ids.shape != ids[:, columns].shape:
            return np.full(call.shape, NO_TOKEN)
        # After an EOS, `generate` goes on with pads. It also cannot hide padding that lies inside a completion.
        follows_batch[:] &= (call.ids == ids[:, columns]).all(axis=1) & is_real[:, prompt:done].all(axis=1)
        return np.where(follows_batch[:, None], whole.tokens[:, columns], NO_TOKEN)

    prompts = {"input_ids": torch.tensor(ids[:, :prompt]), "attention_mask": torch.tensor(is_real[:, :prompt]).long()}
    # In training mode, checkpointing would turn the cache off.
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        return runner.run(generate, Form(prompts, whole.tokens, ids, whole.samples), locate=locate)
    finally:
        for module, is_training in modes.items():
            module.training = is_training
