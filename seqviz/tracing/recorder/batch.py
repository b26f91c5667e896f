"""A scene as a `Batch`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from seqviz.core.batch import Batch, Traits
from seqviz.core.batch.leaks import LEAK_RULE
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding, Layout
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.streams import GENERATED, PROMPT
from seqviz.core.masks import Mask
from seqviz.core.model.config import known_fields
from seqviz.formats.configs import with_tokenizer_fields
from seqviz.tracing.positions import with_positions
from seqviz.tracing.recorder.meetings import leaks_outside_attention, place_of_mixing
from seqviz.tracing.recorder.samples import UNKNOWN, samples_of, stated_lengths
from seqviz.tracing.recorder.scenes import Scene
from seqviz.tracing.recorder.sources import Source, Sources
from seqviz.tracing.recorder.square import NOWHERE, SceneCalls, Square, batch_layers
from seqviz.tracing.recorder.streams import Stream, laid_out, mark_padding, mark_targets, streams_of
from seqviz.tracing.recorder.texts import RecordedModel, Text, text_of, with_text_checked

LAYER_MASKS = "layer masks"
_LEAST_DISTINCT_IDS = 3  # in a prompt, for a step that starts with all of it to be no coincidence
_EDITED_CACHE = "a cache that is not reordered or cut between steps, as beam search and assisted decoding do"


def batch_of(scene: Scene, sources: Sources, model: RecordedModel) -> Batch:
    """Raises `SeqvizError` if none of the scene's attention calls could be placed."""
    scene = scene.without_repeats() if len(scene.passes) > 1 else scene
    calls = SceneCalls(scene)
    problems = [problem for layer in calls.layers for problem in layer.problems]
    if not calls.sides:
        raise SeqvizError(f"No attention of {model.name} could be recorded: {problems[0]}.")
    text = text_of(scene.passes[0], model)
    is_trained = "labels" in scene.passes[0].side_inputs
    if text and is_trained and len(scene.sources) == len(scene.passes) == 1 and not problems:
        # A training step on text alone keeps its own layout, so that every check of ids and labels applies to it.
        batch, square = text.measured(calls), text.square
        if batch.position_basis != "measured":
            gap = "positions", "a position embedding; the model was not seen to use any"
            batch = replace(batch, not_observed=(gap,))
    else:
        batch, square = _of_streams(calls, sources, text, model)
        if text and (is_trained or model.model_config.get("model_type")):
            batch = with_text_checked(batch, square, text, calls)
    is_packed = text is not None and len(text.batch.view.later_starts) > 0
    is_packed |= batch.layout.sample_count > 1 and bool(stated_lengths(scene))
    known = {**batch.source_model_config, **known_fields(batch.overrides), "num_layers": len(batch.layers)}
    return replace(
        batch,
        name=model.name,
        description=_description(model.name, calls, square, batch.layout),
        source_model_config=known,
        overrides={},
        findings=(*batch.findings, *leaks_outside_attention(scene, sources, square, batch.layout)),
        not_observed=(*batch.not_observed, *_gaps(scene, sources, problems, is_packed)),
    )


def _description(name: str, calls: SceneCalls, square: Square, layout: Layout) -> str:
    """Explain the empty rows, which look like a fault to someone who has not seen cross-attention on one square."""
    names = np.repeat(layout.splits.name, layout.splits.length)
    places = square.places(calls.queries)
    asking = set(names[places[places != NOWHERE]])
    only_read = [stream for stream in dict.fromkeys(layout.splits.name) if stream and stream not in asking]
    if not only_read:
        return f"Recorded from {name}."
    return f"Recorded from {name}. The tokens of {' and '.join(only_read)} are only read, so their rows are empty."


def _of_streams(calls: SceneCalls, sources: Sources, text: Text | None, model: RecordedModel) -> tuple[Batch, Square]:
    scene, gaps = calls.scene, []
    packed = {}
    if text and len(scene.passes) == 1 and len(text.batch.view.later_starts):
        packed[text.source] = text.batch.view.document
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
        needs = f"to know which input `{name}` is the mask of, since its shape fits none or several"
        gaps.append(("stream-reads-padding", needs))
    _mark_unread_prompt_as_padding(streams, calls)
    for stream in streams if is_cache_edited else ():
        stream.role, stream.is_decoder = "", False
    mark_targets(streams, scene.passes)
    layout, labels = laid_out(streams)
    layout = replace(layout, loss_is_known=bool(layout.loss_count))
    square = Square(labels)
    positions = square.positions(scene)
    batch = Batch(
        layout=layout if positions is None else with_positions(layout, positions, were_given=False),
        layers=batch_layers(calls.layers, square, model.model_config.get("layer_types") or ()),
        position_basis="assumed" if positions is None else "measured",
        source_model_config=model.model_config,
        overrides=model.overrides,
        traits=Traits(streams=True, pre_shifted=True),
        context=model.context,
        findings=tuple(_text_given_again(streams)),
        not_observed=tuple(gaps),
    )
    return with_tokenizer_fields(batch), square


def _text_given_again(streams: Sequence[Stream]) -> Iterator[Finding]:
    """A step that has a cache takes only the new tokens. One that takes the whole text again reads the prompt twice."""
    prompts = [s.source.ids.reshape(s.source.shape) for s in streams if s.role == PROMPT and s.source.ids is not None]
    if len(prompts) != 1 or len(np.unique(prompts[0])) < _LEAST_DISTINCT_IDS:
        return
    for stream in streams:
        if stream.role == GENERATED and stream.source.ids is not None:
            step = stream.source.ids.reshape(stream.source.shape)
            if np.array_equal(step[..., : prompts[0].shape[-1]], prompts[0]):
                message = "A step is given the prompt again, although the cache holds it. The model reads it twice."
                fix = "Give each step only its new tokens."
                yield Finding("cache-mask-differs", "error", message, fix, topic="mask")
                return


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


def _gaps(scene: Scene, sources: Sources, problems: Sequence[str], is_packed: bool) -> Iterator[tuple[str, str]]:
    if problems:
        yield LAYER_MASKS, f"a way to place {pluralize(len(problems), 'attention call')}: {problems[0]}"
    mixing = {means: place for one_pass in reversed(scene.passes) for means, place in one_pass.mixing.items()}
    # Before the layers, a convolution or pooling only makes a sample's own tokens, unless samples share a row.
    doubtful = [
        f"`{place}` mixes tokens by {means}" for (means, in_layer), place in mixing.items() if in_layer or is_packed
    ]
    if place := place_of_mixing(scene, sources):
        doubtful.append(f"`{place}` combines tokens with others of their stream, as a shift or a wrong reshape does")
    if doubtful:
        yield "paths outside attention", f"gradients, since a recording shows only attention and {doubtful[0]}"
