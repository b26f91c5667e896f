"""A batch's layers, from the mask that its config states."""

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
    """`prompts` marks the segments that `prefix_lm` makes bidirectional; by default, those before the first answer."""
    if not stated.changes_the_mask:
        return batch
    count = model.num_layers
    if count and len(stated.layer_types) > count:
        if "num_layers" in model.model_fields_set:
            raise SeqvizError(
                f"attention.layer_types: there are {len(stated.layer_types)} for {count} layers. Give one for each "
                "layer, or a shorter pattern that repeats."
            )
        count = None
    layout, types = batch.layout, stated.types(count)
    if prompts is None:
        prompts = _before_answers(layout)

    @cache
    def full() -> Mask:
        mask = batch.mask()
        return with_whole_spans(mask, *_spans(layout, prompts), Reason.PROMPT) if stated.prefix_lm else mask

    def mask_of(name: LayerType) -> Mask:
        starts = _first_tokens(layout)
        if name == SLIDING and (window := stated.window):
            return in_window(full(), window, ahead=window - 1, sinks=stated.num_sink_tokens, starts=starts)
        if name == CHUNKED and stated.attention_chunk_size:
            return in_chunks(full(), stated.attention_chunk_size, starts)
        return full()

    layers = {name: Layer(partial(mask_of, name), name=name) for name in dict.fromkeys(types)}
    return replace(
        batch,
        layers=tuple(layers[name] for name in types),
        source_model_config={**batch.source_model_config, **({"num_layers": len(types)} if len(types) > 1 else {})},
    )


def _before_answers(layout: Layout) -> Bools:
    table = layout.segments
    answers = np.array([kind.role in ("answer", "assistant") for kind in layout.kinds])[table.kind]
    first, so_far = run_starts(table.sample), offsets(answers)
    opening = first[find_run(first, np.arange(len(table)))]
    return (so_far[1:] == so_far[opening]) & (table.modality != Modality.PADDING)


def _spans(layout: Layout, chosen: Bools) -> tuple[Ints, Ints]:
    """Each sample's runs of the chosen segments."""
    table = layout.segments
    first, after = true_runs(chosen, table.sample)
    return table.start[first], table.stop[after - 1]


def _first_tokens(layout: Layout) -> Ints:
    """Of each document, after any padding. Sinks lie there, and transformers counts chunks from there."""
    return layout.documents.without_padding(*layout.real_runs)[0]
