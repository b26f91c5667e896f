"""Recordings: several streams of tokens, and generation

A recording says what each token is and what it read, but a model's streams may rightly meet in many ways. So these
invariants name what is wrong in any model, and the rules for a batch of text do not run on it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from seqviz.checks.case import Case, UndecidedError
from seqviz.checks.rule import Hit, Spot, invariant
from seqviz.core.batch import Layer
from seqviz.core.layout import Layout, Mode
from seqviz.core.layout.naming import describe_token, pluralize
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.streams import EMPTY_SLOTS, GENERATED, PROMPT, with_role
from seqviz.core.masks import Blocks, Mask, Reason
from seqviz.core.masks.algebra import intersection
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.run_lengths import Bools, Ints, find_run, indexes_to_flags, true_runs

RULES_FOR_STREAMS = (
    "cross-document-leak",
    "stream-reads-padding",
    "stream-not-read",
    "decoder-sees-answer",
    "decoder-labels-wrong",
    "frame-sees-future",
    "cache-mask-differs",
    "generated-position-stale",
    "sample-differs-alone",
    "loss-differs-alone",
)


def _keys_within(mask: Mask, region: Blocks) -> Ints:
    """For each query, how many keys it sees inside this region."""
    return keys_per_query(Mask(mask.length, intersection(mask.blocks, region)), np.arange(mask.length))


def _violations(case: Case, region: Blocks) -> Iterator[tuple[Bools, str]]:
    """The real queries that see into a forbidden region on the first layer where any does, and that layer in words."""
    for layer, number in case.batch.distinct_layers.items():
        queries = (_keys_within(layer.mask, region) > 0) & ~case.view.padding
        if queries.any():
            yield queries, f"On layer {number}" + (f" (`{layer.name}`)" if layer.name else "")
            return


def _named(layout: Layout, index: int) -> str:
    """A token without its sample, which the finding's row already says."""
    return re.sub(r"^sample \d+ · ", "", describe_token(layout, index))


def _with_streams(case: Case) -> Layout:
    case.only_with("a recording of several streams", case.traits.streams)
    return case.batch.layout


def _sample_starts(layout: Layout, tokens: Ints) -> Ints:
    return layout.row_offsets[find_run(layout.row_offsets[:-1], tokens)]


@invariant("stream-reads-padding", topic="mask")
def stream_reads_padding(case: Case) -> Iterator[Hit]:
    """The model was given a mask for an input, such as a caption, and attention reads that padding all the same.

    Needs: a recording. A model that takes no such mask was trained on the padding, and is not faulted.
    """
    layout = _with_streams(case)
    start, stop = true_runs(case.view.padding)
    case.only_with("padding", len(start))
    first = _sample_starts(layout, start)
    last = layout.row_offsets[find_run(layout.row_offsets[:-1], stop - 1) + 1]
    padding = _named(layout, int(start[0]))
    for queries, place in _violations(case, Blocks.of(first, last, start, stop, Reason.GIVEN)):
        yield Hit(
            queries,
            lambda at, place=place: (  # type: ignore[misc]
                f"{place}, {at} ({_named(layout, at.index)}) reads the {padding}, which its mask marks. The output "
                "then changes with the length that the batch is padded to."
            ),
            "Hand that mask to the attention, widened by ones for the tokens of the other streams.",
        )


@invariant("stream-not-read", topic="mask", unless=("stream-reads-padding",))
def stream_not_read(case: Case) -> Iterator[Hit]:
    """No layer reads a token that its stream's mask keeps, or lets a decoder's token read the one before it.

    Needs: a recording, with a mask that marks padding or with a decoder.
    """
    layout, real = _with_streams(case), ~case.view.padding
    splits = layout.splits
    is_masked = np.repeat(np.isin(splits.name, splits.name[splits.mode == Mode.PADDING]), splits.length) & real
    follows = np.repeat(splits.mode == Mode.CAUSAL, splits.length) & ~indexes_to_flags(splits.start, layout.length)
    # What a decode step reads is left to `cache-mask-differs`.
    follows &= ~with_role(layout, GENERATED)
    case.only_with("padding or a decoder", is_masked.any() or follows.any())
    layers = case.batch.distinct_layers
    if any(layer.basis != "measured" for layer in layers):
        return  # a call that could not be placed may read them, and the verdict already says so
    is_read = np.any([layer.mask.seen_by(real) for layer in layers], axis=0)
    yield Hit(
        is_masked & ~is_read & ~with_role(layout, GENERATED),
        lambda at: (
            f"No layer reads {at} ({_named(layout, at.index)}), although its mask keeps it. The model never learns "
            "what it says."
        ),
        "Check that each sample's attention gets that sample's own row of the mask, at its stream's place.",
    )
    previous = Blocks.of(0, layout.length, 0, layout.length, Reason.GIVEN, -1, -1)
    reads_previous = np.any([_keys_within(layer.mask, previous) > 0 for layer in layers], axis=0)
    yield Hit(
        follows & ~reads_previous,
        lambda at: f"No layer lets {at} ({_named(layout, at.index)}) read the token before it, which it predicts from.",
        "Let each of the decoder's tokens see the earlier ones.",
    )


@invariant("decoder-sees-answer", topic="mask")
def decoder_sees_answer(case: Case) -> Iterator[Hit]:
    """A stream that is predicted token by token sees what it predicts: through its mask, or as its own unshifted input.

    Needs: a recording with `labels`, `decoder_input_ids` or generated tokens.
    """
    layout, view = _with_streams(case), case.view
    splits = layout.splits
    is_decoder = np.repeat(splits.mode == Mode.CAUSAL, splits.length) & ~view.padding
    case.only_with("a decoder", is_decoder.any())
    split = np.repeat(np.arange(len(splits)), splits.length)
    # A prompt, or a prefix without loss, may be read in both directions.
    is_answer = is_decoder & ~with_role(layout, PROMPT)
    if view.targets is not None and view.ids is not None:
        is_answer &= np.roll(view.loss_mask, 1)
        is_copied = view.loss_mask & (view.targets == view.ids)
        if is_copied.sum() == view.loss_mask.sum() > 1 and len(np.unique(view.targets[view.targets != IGNORE])) > 1:
            yield Hit(
                is_copied,
                lambda at: (
                    f"The decoder's input at {at} is the very label that it predicts there. The loss falls by copying."
                ),
                "Shift the decoder's input right by one, or give only `labels` and let the model shift them.",
            )
    start, stop = true_runs(is_answer, split)
    later = Blocks.of(splits.start[split[start]], stop, start, stop, Reason.GIVEN, floor=1)
    for queries, place in _violations(case, later):
        yield Hit(
            queries,
            lambda at, place=place: (  # type: ignore[misc]
                f"{place}, {at} ({_named(layout, at.index)}) sees later tokens that the model is to predict. The loss "
                "falls by copying, and generation fails."
            ),
            "Keep the decoder's self-attention causal.",
        )


@invariant("decoder-labels-wrong", topic="layout", unless=("decoder-sees-answer",))
def decoder_labels_wrong(case: Case) -> Iterator[Hit]:
    """An encoder-decoder's labels are not the next tokens of its decoder's input, or they train on padding.

    Needs: a recording with `labels`. For the padding, `pad_token_id`.
    """
    layout, view, config = _with_streams(case), case.view, case.model_config
    splits = layout.splits
    is_decoder = np.repeat([str(name).startswith("decoder") for name in splits.name], splits.length)
    has_loss = is_decoder & view.loss_mask
    case.only_with("a decoder's labels", has_loss.any())
    follows_loss = has_loss & np.roll(has_loss, 1) & ~indexes_to_flags(splits.start, layout.length)
    previous_target = np.roll(case.targets, 1)
    is_misaligned = follows_loss & (case.ids != previous_target)
    # A few inputs may differ by design, as under scheduled sampling.
    if 2 * is_misaligned.sum() > follows_loss.sum():
        yield Hit(
            is_misaligned,
            lambda at: (
                f"The decoder's input at {at} is the id {case.ids[at.index]}, but the token before it predicts "
                f"{previous_target[at.index]}. In generation, each prediction is the next input."
            ),
            "Shift the labels right exactly once, or give only `labels` and let the model shift them.",
        )
    if config.pad_token_id is not None:
        has_ended = np.isin(previous_target, (config.pad_token_id, *config.eos_token_id))
        yield Hit(
            follows_loss & has_ended & (case.targets == config.pad_token_id),
            lambda at: f"The decoder is trained to predict padding at {at}. That lowers the loss, and teaches nothing.",
            "Set the labels of padding to -100.",
        )


@invariant("frame-sees-future", topic="mask")
def frame_sees_future(case: Case) -> Iterator[Hit]:
    """In a model that is causal over frames, a latent sees a later frame of its clip.

    Needs: a recording, and `video_temporal_causal: true` in the model's config or the context.
    """
    layout = _with_streams(case)
    case.only_with("video_temporal_causal", case.model_config.video_temporal_causal)
    table = layout.segments
    has_frames = np.array([kind.grid for kind in layout.kinds])[table.kind]
    if not has_frames.any():
        raise UndecidedError("latents whose frames are known, from their shape or their rotary positions")
    tokens = layout.tokens(np.arange(layout.length))
    split = table.split[tokens.segment]
    start, stop = true_runs(has_frames[tokens.segment], split, table.item[tokens.segment], tokens.frame)
    split_stops = layout.splits.start + layout.splits.length
    for queries, place in _violations(case, Blocks.of(start, stop, stop, split_stops[split[start]], Reason.GIVEN)):
        yield Hit(
            queries,
            lambda at, place=place: (  # type: ignore[misc]
                f"{place}, {at} ({_named(layout, at.index)}) sees a later frame, although the model is to be causal "
                "over frames. When it generates frame by frame, that frame does not exist yet."
            ),
            "Block every key in a later frame than its query's.",
        )


@dataclass(frozen=True, eq=False)
class _Generation:
    """The generated tokens, and what lies before each."""

    tokens: Ints
    text_starts: Ints  # for each, the first token of its prompt that is not padding
    region: Blocks  # generated queries, and all keys of their own text

    @classmethod
    def of(cls, case: Case) -> "_Generation":
        layout = _with_streams(case)
        is_generated = with_role(layout, GENERATED)
        case.only_with("generated tokens", is_generated.any())
        row = np.repeat(np.arange(len(layout.row_lens)), layout.row_lens)
        start, _ = true_runs(with_role(layout, PROMPT, GENERATED), row)
        tokens = np.flatnonzero(is_generated)
        # A prompt that is padded on the right lies in a run of its own, before the padding.
        first_of_row = start[np.searchsorted(start, layout.row_offsets[row[tokens]])]
        new_start, new_stop = true_runs(is_generated, row)
        text_start = first_of_row[np.searchsorted(tokens, new_start)]
        return cls(tokens, first_of_row, Blocks.of(new_start, new_stop, text_start, new_stop, Reason.GIVEN))


@invariant("cache-mask-differs", topic="mask")
def cache_mask_differs(case: Case) -> Iterator[Hit]:
    """A decode step does not see what one causal pass shows it: itself and the earlier tokens within any window.

    Needs: a recording of a generation.
    """
    generation, layout = _Generation.of(case), case.batch.layout
    start, stop = true_runs(with_role(layout, EMPTY_SLOTS))
    for queries, place in _violations(case, Blocks.of(0, layout.length, start, stop, Reason.GIVEN)):
        yield Hit(
            queries,
            lambda at, place=place: f"{place}, {at} reads slots of the cache that nothing was written to.",  # type: ignore[misc]
            "Block the slots from the cache's current length on.",
        )
    if case.model_config.attention_chunk_size:
        raise UndecidedError("a model without chunked attention")
    for layer, number in case.batch.distinct_layers.items():
        if hit := _wrong_steps(case, generation, layer, number):
            yield hit
            return


def _wrong_steps(case: Case, generation: _Generation, layer: Layer, number: int) -> Hit | None:
    """Compare one layer with each window that it may have. It is wrong if none fits, and the nearest is reported."""
    tokens, length = generation.tokens, case.batch.layout.length
    if not keys_per_query(layer.mask, tokens).any():
        return None  # a layer of the encoder, or of a tower
    real_before = np.append(0, np.cumsum(~case.view.padding))
    start, stop = true_runs(~case.view.padding)
    region = intersection(generation.region, Blocks.of(0, length, start, stop, Reason.GIVEN))
    seen = _keys_within(layer.mask, region)[tokens]
    if not seen.any() and _only_reads_other_streams(case, layer, generation):
        return None

    def compared(window: int | None) -> tuple[Bools, Ints]:
        first = generation.text_starts if window is None else np.maximum(generation.text_starts, tokens + 1 - window)
        expected = real_before[tokens + 1] - real_before[first]
        band = Blocks.of(0, length, 0, length, Reason.GIVEN, 0, None if window is None else 1 - window)
        inside = _keys_within(layer.mask, intersection(region, band))[tokens]
        return (inside != expected) | (seen != expected), expected

    config = case.model_config
    stated = None if config.use_sliding_window is False else config.sliding_window
    by_layer_type: dict[str, list[int | None]] = {"sliding_attention": [stated], "full_attention": [None]}
    windows = by_layer_type.get(layer.name, [None, stated])
    is_wrong, expected = min(map(compared, windows), key=lambda result: int(result[0].sum()))
    if not is_wrong.any():
        return None
    if not config.model_type and stated is None and seen.max() > 1 and not compared(int(seen.max()))[0].any():
        raise UndecidedError(
            f"sliding_window, since the steps on layer {number} see only the last {seen.max():,} tokens"
        )

    def message(at: Spot) -> str:
        step = int(np.searchsorted(tokens, at.index))
        return (
            f"On layer {number}, the generated {at} sees {pluralize(int(seen[step]), 'token')} of its text, where one "
            f"causal pass shows it the last {int(expected[step]):,}, up to itself. Generation differs from training."
        )

    fix = (
        "Let each step see every cached token and itself. With one query, `is_causal=True` shows only the first key: "
        "SDPA aligns it at the top left."
    )
    return Hit(tokens[is_wrong], message, fix)


def _only_reads_other_streams(case: Case, layer: Layer, generation: _Generation) -> bool:
    """Whether this is a layer of cross-attention alone."""
    layout = case.batch.layout
    read = layer.mask.seen_by(indexes_to_flags(generation.tokens, layout.length))
    return not (read & (case.view.padding | with_role(layout, EMPTY_SLOTS))).any()


@invariant("generated-position-stale", topic="positions")
def generated_position_stale(case: Case) -> Iterator[Hit]:
    """A generated token's position is not one more than that of the token before it.

    Needs: a recording of a generation, by a model with rotary or learnt positions.
    """
    generation, view = _Generation.of(case), case.view
    positions = case.positions.values.astype(np.float64)
    real = np.flatnonzero(~view.padding)
    tokens = generation.tokens
    before = real[np.searchsorted(real, tokens) - 1]
    expected = positions[:, before] + 1
    is_wrong = ~np.isclose(positions[:, tokens], expected, rtol=0, atol=0.01).all(0)
    # A prompt that is given in chunks may have had only padding so far.
    is_wrong &= (before < tokens) & (before >= _sample_starts(case.batch.layout, tokens))
    if len(positions) > 1:
        # After an image, text goes on from the highest position on any axis.
        is_wrong &= ~np.isclose(positions[:, tokens], expected.max(0), rtol=0, atol=0.01).all(0)

    def message(at: Spot) -> str:
        step = int(np.searchsorted(tokens, at.index))
        return (
            f"The generated {at} has the position {positions[0, at.index]:g}, where {expected[0, step]:g} follows the "
            "token before it. The model then places it elsewhere than it would in training."
        )

    yield Hit(tokens[is_wrong], message, "Give each step the number of real tokens before it as its position.")
