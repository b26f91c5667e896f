"""A batch of prompts and answers, or of conversations, from its config."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.core import limits
from seqviz.core.batch import Batch, PackContext, split_fields
from seqviz.core.batch.leaks import Explanation, RowLeak, leak_findings, leaking_layers
from seqviz.core.config.text import Text
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout import Modality
from seqviz.core.layout.parts import Ids
from seqviz.core.run_lengths import Ints, ints, offsets
from seqviz.formats.stated_masks import with_stated_mask
from seqviz.systems.text.conversations import Renderer
from seqviz.systems.text.documents import Example, tokens_layout
from seqviz.systems.text.schema import Options, Schema
from seqviz.systems.text.sizes import checked_sizes

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TokensBatch(Batch):
    system: str = "tokens"
    examples: Sequence[Example]
    options: Options

    @cached_property
    def lengths(self) -> Ints:
        return sample_lengths(self.examples)

    @cached_property
    def first_samples(self) -> Ints:
        """The number of each example's first copy."""
        return offsets([example.repeat for example in self.examples])[:-1]

    def outputs(self) -> dict[str, Any]:
        """What `collate` gives for these ids."""
        import torch

        from seqviz.core.devices import resolve_device
        from seqviz.core.layout.tensors import Expander
        from seqviz.systems.text.tensors import collated_outputs

        text = np.flatnonzero(self.layout.segments.modality == Modality.TEXT)
        ids = Expander(self.layout, resolve_device(self.context.device)).ids(text)
        prompt_lens = np.repeat(*ints([(len(each.prompt), each.repeat) for each in self.examples]).T)
        trained = None
        if any(each.turns for each in self.examples):
            runs = [run for each in self.examples for run in each.runs(self.options) * each.repeat]
            flags = np.repeat([run.trained for run in runs], [len(run.ids) for run in runs])
            trained = torch.tensor(flags, device=ids.device)
        return collated_outputs(ids, self.lengths, prompt_lens, self.options, trained)

    def side_outputs(self) -> dict[str, "torch.Tensor"]:
        return self.tensors()

    def to_dict(self) -> dict[str, Any]:
        outputs = self.outputs()
        plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in outputs.items()}
        return split_fields(self.layout) | plain

    def tensors(self) -> dict[str, "torch.Tensor"]:
        import torch

        from seqviz.systems.text.tensors import model_inputs

        inputs = model_inputs(self.outputs())
        return {name: torch.as_tensor(value, device=self.context.device) for name, value in inputs.items()}


def pack(spec: Schema, context: PackContext) -> TokensBatch:
    return _with_leaks(with_stated_mask(_causal_batch(spec, context), spec.attention, spec.model))


def _causal_batch(spec: Schema, context: PackContext) -> TokensBatch:
    def ids(text: Text, place: str) -> Ids:
        with error_location(place):
            return text.token_ids(context.tokenizer)

    examples = [
        Example(ids(each.prompt, f"samples[{n}].prompt"), ids(each.answer, f"samples[{n}].answer"), each.repeat)
        for n, each in enumerate(spec.samples)
    ]
    options, tokenizer = spec.options, context.tokenizer
    if not (conversations := {number: each for number, each in enumerate(spec.samples) if each.messages}):
        return _laid_out([each.truncated(options) for each in examples], options, context)
    if tokenizer and "pad_token_id" not in options.model_fields_set:
        options = options.model_copy(update={"pad_token_id": tokenizer.id_of("pad_token") or 0})
    renderer = Renderer(options, tokenizer)
    for number, runs in renderer.runs(conversations):
        examples[number] = examples[number]._replace(turns=runs)
    batch = _laid_out([each.truncated(options) for each in examples], options, context)
    return replace(
        batch,
        source_model_config=renderer.model_config() | {"pad_token_id": options.pad_token_id},
        findings=(*batch.findings, *renderer.findings()),
        estimated=tokenizer is None,
    )


def tokens_batch(examples: Sequence[Example], options: Options, context: PackContext) -> TokensBatch:
    return _with_leaks(_laid_out(examples, options, context))


def _laid_out(examples: Sequence[Example], options: Options, context: PackContext) -> TokensBatch:
    lengths = sample_lengths(examples)
    require_filled([example.length for example in examples])
    sizes = checked_sizes(lengths, options)
    layout = tokens_layout(examples, options, sizes.width)
    return TokensBatch(layout=layout, context=context, examples=examples, options=options)


def sample_lengths(examples: Sequence[Example]) -> Ints:
    """With repeats spelt out."""
    repeats = [example.repeat for example in examples]
    limits.require_within(sum(repeats), limits.SAMPLES, "samples", "Use fewer samples, or a lower `repeat`.")
    return np.repeat(ints([example.length for example in examples]), repeats)


def require_filled(lengths: Sequence[int]) -> None:
    if empty := [number for number, length in enumerate(lengths) if not length]:
        raise SeqvizError(
            f"samples[{number}]: it has no tokens. Give it a prompt, an answer or messages." for number in empty
        )


def _with_leaks(batch: TokensBatch) -> TokensBatch:
    """Only the mode `concatenated` joins samples, so the other modes are spared making their masks."""
    if batch.options.mode != "concatenated":
        return batch

    def explain(leak: RowLeak) -> Explanation:
        return Explanation(
            f"The row joins {len(batch.lengths):,} samples with no boundaries, so later ones read earlier ones",
            "Use the mode padding_free, which restarts positions and gives cu_seqlens.",
        )

    findings = leak_findings(leaking_layers(batch.distinct_layers, batch.layout), batch.layout, explain)
    return replace(batch, findings=(*findings, *batch.findings))
