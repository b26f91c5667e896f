"""Building a batch's layers from the mask that its config states: sliding windows, chunks or a prefix LM."""

from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

import numpy as np

from seqviz.core.batch import Batch, Layer
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Layout, Modality
from seqviz.core.masks import Mask, Reason
from seqviz.core.masks.narrowing import in_chunks, in_window, with_whole_spans
from seqviz.core.model.shape import ModelShape
from seqviz.core.run_lengths import Bools, Ints, find_run, offsets, run_starts, true_runs
from seqviz.formats.config.stated_mask import CHUNKED, SLIDING, LayerType, StatedMask

B = TypeVar("B", bound=Batch)


def with_stated_mask(batch: B, stated: StatedMask, model: ModelShape, prompts: Bools | None = None) -> B:
    """Give each of the model's layers the mask that the config states for its type.

    Args:
        batch: The packed batch, whose mask is the starting point.
        stated: The config's `attention` section.
        model: The model's shape, for its number of layers.
        prompts: The segments that `prefix_lm` makes bidirectional. By default, those before the first answer.
    """
    if not stated.changes_the_mask:
        return batch
    num_layers = model.num_layers
    if num_layers and len(stated.layer_types) > num_layers:
        if "num_layers" in model.model_fields_set:
            raise SeqvizError(
                f"attention.layer_types: there are {len(stated.layer_types)} for {num_layers} layers. Give one for "
                "each layer, or a shorter pattern that repeats."
            )
        num_layers = None
    layout, types = batch.layout, stated.types(num_layers)
    if prompts is None:
        prompts = _before_answers(layout)

    @cache
    def full_attention_mask() -> Mask:
        mask = batch.mask()
        return with_whole_spans(mask, *_spans(layout, prompts), Reason.PROMPT) if stated.prefix_lm else mask

    def mask_of(name: LayerType) -> Mask:
        starts = _first_tokens(layout)
        if name == SLIDING and (window := stated.window):
            return in_window(
                full_attention_mask(), window, ahead=window - 1, sinks=stated.num_sink_tokens, starts=starts
            )
        if name == CHUNKED and stated.attention_chunk_size:
            return in_chunks(full_attention_mask(), stated.attention_chunk_size, starts)
        return full_attention_mask()

    layers = {name: Layer(partial(mask_of, name), name=name) for name in dict.fromkeys(types)}
    model_config = dict(batch.source_model_config)
    if len(types) > 1:
        model_config["num_layers"] = len(types)
    return replace(batch, layers=tuple(layers[name] for name in types), source_model_config=model_config)


def _before_answers(layout: Layout) -> Bools:
    """Flag the segments that come before the first answer of their sample."""
    table = layout.segments
    is_answer = np.array([kind.role in ("answer", "assistant") for kind in layout.kinds])[table.kind]
    answers_before = offsets(is_answer)  # [segments + 1]
    sample_starts = run_starts(table.sample)
    first_of_sample = sample_starts[find_run(sample_starts, np.arange(len(table)))]
    return (answers_before[1:] == answers_before[first_of_sample]) & (table.modality != Modality.PADDING)


def _spans(layout: Layout, chosen: Bools) -> tuple[Ints, Ints]:
    """Return the token ranges, as starts and stops, of each sample's runs of chosen segments."""
    table = layout.segments
    first, after = true_runs(chosen, table.sample)
    return table.start[first], table.stop[after - 1]


def _first_tokens(layout: Layout) -> Ints:
    """Return each sample's first token after any padding. Sinks lie there, and transformers counts chunks from it."""
    return layout.documents.without_padding(*layout.real_runs)[0]
