"""A scene as a `Batch`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from seqviz.core.batch import Batch, Layer, PackContext, Traits
from seqviz.core.batch.leaks import LEAK_RULE
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.streams import GENERATED, PROMPT
from seqviz.core.masks import Mask
from seqviz.core.model.config import known_fields
from seqviz.formats.configs import with_tokenizer_fields
from seqviz.formats.opening import as_batch
from seqviz.tracing.positions import with_positions
from seqviz.tracing.recorder.samples import UNKNOWN, samples_of
from seqviz.tracing.recorder.scenes import Scene, content_of
from seqviz.tracing.recorder.sources import Made, Source, Sources
from seqviz.tracing.recorder.square import SceneCalls, SceneLayer, Square
from seqviz.tracing.recorder.streams import Stream, laid_out, mark_padding, mark_targets, streams_of

LAYER_MASKS = "layer masks"
_PARTLY_PLACED = "some of its attention could not be placed, and only the rest is drawn"
_EDITED_CACHE = "a cache that is not reordered or cut between steps, as beam search and assisted decoding do"
# The inputs from which a text's own reader finds its samples and padding.
_OF_THE_TEXT = ("attention_mask", "labels", "position_ids", "cu_seq_lens_q", "cu_seq_lens_k", "cu_seqlens", "seq_idx")


@dataclass(frozen=True)
class RecordedModel:
    """What is known of the model that was recorded."""

    name: str
    model_config: Mapping[str, Any]  # what its own config says
    overrides: Mapping[str, Any]
    context: PackContext


def batch_of(scene: Scene, sources: Sources, model: RecordedModel) -> Batch:
    """Raises `SeqvizError` if none of the scene's attention calls could be placed."""
    scene = scene.without_repeats() if len(scene.passes) > 1 else scene
    calls = SceneCalls(scene)
    problems = [problem for layer in calls.layers for problem in layer.problems]
    if not calls.sides:
        raise SeqvizError(f"No attention of {model.name} could be recorded: {problems[0]}.")
    texts = {source: text for source in scene.sources if (text := _as_text_batch(source, scene, model)) is not None}
    if len(scene.sources) == 1 and texts and "labels" in scene.passes[0].side_inputs and not problems:
        batch = _of_one_text(calls, *next(iter(texts.items())))
    else:
        batch = _of_streams(calls, sources, texts, model)
    is_packed = any(text.layout.sample_count > len(text.layout.row_lens) for text in texts.values())
    known = {**batch.source_model_config, **known_fields(batch.overrides), "num_layers": len(batch.layers)}
    return replace(
        batch,
        name=model.name,
        description=f"Recorded from {model.name}.",
        source_model_config=known,
        overrides={},
        not_observed=(*batch.not_observed, *_gaps(scene, problems, is_packed)),
    )


def _as_text_batch(source: Source, scene: Scene, model: RecordedModel) -> Batch | None:
    """The batch that `check` would make of the pass's `input_ids` and the tensors that describe them."""
    if source.name != "input_ids" or source.made is not Made.INPUT or source.ids is None or len(source.shape) != 2:
        return None
    if len(scene.passes) > 1:
        return None
    side_inputs = dict(scene.passes[0].side_inputs)
    if model.model_config.get("is_encoder_decoder"):
        side_inputs.pop("labels", None)  # they are the decoder's
    inputs = {"input_ids": source.ids.reshape(source.shape)} | {
        k: side_inputs[k] for k in _OF_THE_TEXT if k in side_inputs
    }
    with suppress(SeqvizError):
        stated = {key: value for key, value in model.model_config.items() if value is not None}
        text = as_batch(inputs, stated | dict(model.overrides), model.context)
        if text.layout.length == len(source.ids):
            return text
    return None


def _of_one_text(calls: SceneCalls, source: Source, text: Batch) -> Batch:
    """A training step on text alone keeps its own layout, so that every check of ids and labels applies to it."""
    square = Square(source.labels().flatten().numpy())
    batch = replace(text, layers=_layers(calls.layers, square, text.model_config.layer_types))
    positions = square.positions(calls.scene)
    if positions is None:
        return replace(batch, not_observed=(("positions", "a position embedding; the model was not seen to use any"),))
    layout = with_positions(text.layout, positions, text.position_basis != "assumed")
    return replace(batch, layout=layout, position_basis="measured")


def _of_streams(calls: SceneCalls, sources: Sources, texts: Mapping[Source, Batch], model: RecordedModel) -> Batch:
    scene, gaps = calls.scene, []
    packed = {source: text.view.document for source, text in texts.items() if len(text.view.later_starts)}
    samples = samples_of(calls, sources, packed)
    is_cache_edited = _generates_from_an_edited_cache(scene)
    if is_cache_edited:
        # Rows then read each other's tokens by design.
        samples.number[:] = 0
        gaps += [(rule, _EDITED_CACHE) for rule in (LEAK_RULE, "cache-mask-differs", "generated-position-stale")]
    elif (samples.number == UNKNOWN).any() and samples.number.max() != 0:
        unknown = calls.tokens[samples.number == UNKNOWN]
        source = sources.of(int(unknown[0]))
        assert source is not None
        samples.number[:] = 0
        gaps.append((LEAK_RULE, f"to know which sample each token of `{source.name or 'an added stream'}` belongs to"))
    streams = streams_of(calls, samples, Square(calls.tokens).positions(scene))
    for name in mark_padding(streams, scene.passes):
        gaps.append(
            (
                "stream-reads-padding",
                f"to know which input `{name}` is the mask of, since its shape fits none or several",
            )
        )
    _mark_unread_prompt_as_padding(streams, calls)
    for stream in streams if is_cache_edited else ():
        stream.role, stream.is_decoder = "", False
    mark_targets(streams, scene.passes)
    layout, labels = laid_out(streams)
    square = Square(labels)
    positions = square.positions(scene)
    batch = Batch(
        layout=layout if positions is None else with_positions(layout, positions, were_given=False),
        layers=_layers(calls.layers, square, model.model_config.get("layer_types") or ()),
        position_basis="assumed" if positions is None else "measured",
        source_model_config=model.model_config,
        overrides=model.overrides,
        traits=Traits(streams=True, pre_shifted=True),
        context=model.context,
        not_observed=tuple(gaps),
    )
    return with_tokenizer_fields(batch)


def _generates_from_an_edited_cache(scene: Scene) -> bool:
    seen: set[Source] = set()
    for one_pass in scene.passes:
        has_new_ids = any(source.ids is not None for source in one_pass.attended.keys() - seen)
        if has_new_ids and one_pass.reads_edited_cache:
            return True
        seen |= one_pass.attended.keys()
    return False


def _mark_unread_prompt_as_padding(streams: Sequence[Stream], calls: SceneCalls) -> None:
    """With a static cache, `generate` passes a mask of pairs. Left padding is then what no other token reads."""
    prompts = [stream for stream in streams if stream.role == PROMPT and not stream.padding.any()]
    if not prompts or any("attention_mask" in stream.first_pass.side_inputs for stream in prompts):
        return
    square = Square(calls.tokens)
    mask = Mask(square.length, square.blocks(calls.layers[-1]))
    is_generated = np.isin(calls.tokens, np.concatenate([s.labels for s in streams if s.role == GENERATED]))
    for stream in prompts:
        places = square.places(stream.labels)
        for row in np.unique(stream.row):
            own = places[stream.row == row]
            # The tokens that the prompt's last token reaches, through any number of others, are not padding.
            first = len(own) - 1
            while True:
                reading = np.zeros_like(is_generated)
                reading[own[first]] = True
                earliest = int(mask.seen_by(reading)[own].argmax())
                if earliest >= first or not mask.seen_by(reading)[own].any():
                    break
                first = earliest
            stream.padding[np.flatnonzero(stream.row == row)[:first]] = True


def _layers(layers: Sequence[SceneLayer], square: Square, names: Sequence[str]) -> tuple[Layer, ...]:
    """Layers that are alike become one value. `names` are the config's `layer_types`."""
    shared: dict[Any, Layer] = {}
    result = []
    for number, layer in enumerate(layers):
        blocks = square.blocks(layer)
        name = names[number] if len(names) == len(layers) else _list_name(layer.name)
        value = Layer(partial(Mask, square.length, blocks), "measured", name=name)
        if layer.problems:
            value = replace(value, basis="assumed", assumption=_PARTLY_PLACED)
        result.append(shared.setdefault((name, value.basis, content_of(blocks)), value))
    return tuple(result)


def _list_name(path: str) -> str:
    """`encoder.block` for `encoder.block.3`."""
    return ".".join(part for part in path.split(".") if not part.isdigit())


def _gaps(scene: Scene, problems: Sequence[str], is_packed: bool) -> Iterator[tuple[str, str]]:
    if problems:
        yield LAYER_MASKS, f"a way to place {pluralize(len(problems), 'attention call')}: {problems[0]}"
    mixing = {means: place for one_pass in reversed(scene.passes) for means, place in one_pass.mixing.items()}
    # Before the layers, a convolution or pooling only makes a sample's own tokens, unless samples share a row.
    doubtful = [
        f"`{place}` mixes tokens by {means}" for (means, in_layer), place in mixing.items() if in_layer or is_packed
    ]
    if doubtful:
        yield "paths outside attention", f"gradients, since a recording shows only attention and {doubtful[0]}"
