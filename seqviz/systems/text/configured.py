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
    """A batch of text. An example with `repeat: n` stands for n samples in a row."""

    system: str = "tokens"
    examples: Sequence[Example]
    options: Options

    @cached_property
    def lengths(self) -> Ints:
        """The number of tokens in each sample, without padding."""
        return sample_lengths(self.examples)

    @cached_property
    def first_samples(self) -> Ints:
        """The number of the first sample that each example makes: repeats of [3, 1, 2] give [0, 3, 4]."""
        return offsets([example.repeat for example in self.examples])[:-1]

    def outputs(self) -> dict[str, Any]:
        """Build the tensors that `collate` would give for these ids."""
        import torch

        from seqviz.core.devices import resolve_device
        from seqviz.core.layout.tensors import Expander
        from seqviz.systems.text.tensors import collated_outputs

        text_segments = np.flatnonzero(self.layout.segments.modality == Modality.TEXT)
        ids = Expander(self.layout, resolve_device(self.context.device)).ids(text_segments)
        repeats = ints([example.repeat for example in self.examples])
        prompt_lens = np.repeat(ints([len(example.prompt) for example in self.examples]), repeats)
        # A conversation's targets need not follow one prompt, so they take a mask.
        target_mask = None
        if any(example.turns for example in self.examples):
            parts = [part for example in self.examples for part in example.parts(self.options) * example.repeat]
            is_target = np.repeat([part.trained for part in parts], [len(part.ids) for part in parts])
            target_mask = torch.tensor(is_target, device=ids.device)
        return collated_outputs(ids, self.lengths, prompt_lens, self.options, target_mask)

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
    """Pack a `layout: tokens` config."""
    batch = with_stated_mask(_causal_batch(spec, context), spec.attention, spec.model)
    return _with_leak_findings(batch)


def _causal_batch(spec: Schema, context: PackContext) -> TokensBatch:
    """Tokenize, truncate and lay out the samples, under a plain causal mask."""
    options, tokenizer = spec.options, context.tokenizer

    def token_ids(text: Text, place: str) -> Ids:
        with error_location(place):
            return text.token_ids(tokenizer)

    examples = []
    for number, sample in enumerate(spec.samples):
        prompt = token_ids(sample.prompt, f"samples[{number}].prompt")
        answer = token_ids(sample.answer, f"samples[{number}].answer")
        examples.append(Example(prompt, answer, sample.repeat))

    conversations = {number: sample for number, sample in enumerate(spec.samples) if sample.messages}
    if not conversations:
        return _build_batch([example.truncated(options) for example in examples], options, context)

    if tokenizer and "pad_token_id" not in options.model_fields_set:
        options = options.model_copy(update={"pad_token_id": tokenizer.id_of("pad_token") or 0})
    renderer = Renderer(options, tokenizer)
    for number, parts in renderer.render(conversations):
        examples[number] = examples[number]._replace(turns=parts)
    batch = _build_batch([example.truncated(options) for example in examples], options, context)
    return replace(
        batch,
        source_model_config=renderer.model_config() | {"pad_token_id": options.pad_token_id},
        findings=(*batch.findings, *renderer.findings()),
        estimated=tokenizer is None,
    )


def tokens_batch(examples: Sequence[Example], options: Options, context: PackContext) -> TokensBatch:
    """Make a batch of examples that are already token ids."""
    return _with_leak_findings(_build_batch(examples, options, context))


def _build_batch(examples: Sequence[Example], options: Options, context: PackContext) -> TokensBatch:
    lengths = sample_lengths(examples)
    require_tokens_in_each([example.length for example in examples])
    sizes = checked_sizes(lengths, options)
    layout = tokens_layout(examples, options, sizes.width)
    return TokensBatch(layout=layout, context=context, examples=examples, options=options)


def sample_lengths(examples: Sequence[Example]) -> Ints:
    """Give each sample's length: an example of 5 tokens with `repeat: 3` gives [5, 5, 5]."""
    repeats = [example.repeat for example in examples]
    limits.require_within(sum(repeats), limits.SAMPLES, "samples", "Use fewer samples, or a lower `repeat`.")
    return np.repeat(ints([example.length for example in examples]), repeats)


def require_tokens_in_each(lengths: Sequence[int]) -> None:
    empty = [number for number, length in enumerate(lengths) if not length]
    if empty:
        raise SeqvizError(
            f"samples[{number}]: it has no tokens. Give it a prompt, an answer or messages." for number in empty
        )


def _with_leak_findings(batch: TokensBatch) -> TokensBatch:
    """Report attention across samples. Only `concatenated` can leak, so no mask is built for the other modes."""
    if batch.options.mode != "concatenated":
        return batch

    def explain(leak: RowLeak) -> Explanation:
        return Explanation(
            f"The row joins {len(batch.lengths):,} samples with no boundaries, so later ones read earlier ones",
            "Use the mode padding_free, which restarts positions and gives cu_seqlens.",
        )

    leaks = leaking_layers(batch.distinct_layers, batch.layout)
    findings = leak_findings(leaks, batch.layout, explain)
    return replace(batch, findings=(*findings, *batch.findings))
