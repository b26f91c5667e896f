"""A scene's tokens as streams: what each is called, where it lies in its image or text, and which are padding."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.layout import Document, Kind, Layout, Loss, Modality, Mode, Placement, Segment, Split, build_layout
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.streams import EMPTY_SLOTS, GENERATED, PROMPT, TOWER
from seqviz.core.masks.dense import BLOCKS_AT
from seqviz.core.run_lengths import Bools, Floats, Ints, offsets, run_starts
from seqviz.tracing.recorder.samples import Samples, span_of
from seqviz.tracing.recorder.scenes import Pass
from seqviz.tracing.recorder.sources import ELEMENT_BITS, Made, Source
from seqviz.tracing.recorder.square import SceneCalls, counted_within

# A name only picks a stream's colour. What is text for sure is what the model looks up in an embedding table.
_MODALITY_BY_NAME = (
    (re.compile(r"action"), Modality.ACTION),
    (re.compile(r"audio|sound|input_features|input_values"), Modality.SOUND),
    (re.compile(r"image|img|pixel|video|vision|latent"), Modality.VISION),
    (re.compile(r"encoder_hidden|te?xt|cap|prompt|context|inputs_embeds"), Modality.TEXT),
)
# Loss masks, inpainting masks and the like say nothing about what may be read.
_MASKS_PADDING = re.compile(
    r"(attention|attn|key_padding|te?xt|cap|caption|context|encoder|prompt|lang|states|embeds|embedding)_mask|^mask$"
)
_SAYS_NOTHING = {
    "attention",
    "attn",
    "mask",
    "masks",
    "hidden",
    "states",
    "input",
    "inputs",
    "ids",
    "embeds",
    "key",
    "padding",
}


@dataclass(eq=False)
class Stream:
    """The tokens that come from one source, in the order of its elements."""

    source: Source
    labels: Ints
    sample: Ints
    row: Ints  # of the input's batch axis, or 0
    index: Ints  # row-major in its item's grid, or the place in its text
    grid: tuple[int, int, int] | None  # frames, height and width
    first_pass: Pass
    padding: Bools
    is_decoder: bool = False  # whether it is known to be predicted token by token
    role: str = ""
    targets: Ints | None = None

    @property
    def elements(self) -> Ints:
        return self.labels - self.source.first_label

    @property
    def name(self) -> str:
        name = self.source.name
        return {
            Made.INPUT: name,
            Made.LOOKED_UP: "decoder" if name == "labels" else name,
            Made.MERGED: f"merged {name}",
            Made.ADDED: f"copies of {name}" if name else "added",
            Made.EMPTY_SLOTS: "empty cache slot",
        }[self.source.made]

    @property
    def kind(self) -> Kind:
        modality = next(
            (modality for pattern, modality in _MODALITY_BY_NAME if pattern.search(self.name)), Modality.TOKENS
        )
        if self.source.ids is not None:
            modality = Modality.TEXT
        elif self.role == TOWER and modality in (Modality.TOKENS, Modality.VISION):
            modality = Modality.VIT
        elif self.grid and modality in (Modality.TOKENS, Modality.TEXT):
            modality = Modality.VISION
        label = "generated" if self.role == GENERATED else self.name
        if self.grid:
            return Kind(modality, label, "frame" if self.grid[0] > 1 else "", grid=True, role=self.role)
        return Kind(modality, label, "token", role=self.role, shape_known=False)


def streams_of(calls: SceneCalls, samples: Samples, positions: Floats | None) -> list[Stream]:
    """The scene's streams, in the order in which they lie within a sample. `positions` is by `calls.tokens`."""
    first_pass = {source: one_pass for one_pass in reversed(calls.scene.passes) for source in one_pass.attended}
    streams = {}
    for source in calls.scene.sources:
        span = span_of(source, calls.tokens)
        labels = calls.tokens[span]
        row, index, grid = _places_in_item(source, labels, samples.batch_axes.get(source))
        sample = np.maximum(samples.number[span], 0)
        if source.made in (Made.ADDED, Made.EMPTY_SLOTS):
            index, grid = counted_within(sample), None
        elif grid is None and source.ids is None and positions is not None:
            grid = _grid_of_positions(positions[:, span][:, row == row[0]], index[row == row[0]])
        stream = Stream(source, labels, sample, row, index, grid, first_pass[source], np.zeros(len(labels), bool))
        stream.is_decoder = source.ids is not None and bool(re.match(r"decoder_|labels$", source.name))
        if source.made is Made.EMPTY_SLOTS:
            stream.role = EMPTY_SLOTS
        elif source in samples.towers:
            stream.role = TOWER
        streams[source.number] = stream
    if _mark_generation(calls, streams):
        return sorted(
            streams.values(), key=lambda stream: [EMPTY_SLOTS, TOWER, "", PROMPT, GENERATED].index(stream.role)
        )
    return _ordered(calls, streams)


def _places_in_item(
    source: Source, labels: Ints, batch_axis: int | None
) -> tuple[Ints, Ints, tuple[int, int, int] | None]:
    """Each token's row of the batch and its place in that row, and the grid that the tokens of a row form, if any.

    A token goes by one element of its patch. Ranking those elements along each axis gives its frame, row and column.
    """
    coordinates = list(np.unravel_index(labels - source.first_label, source.shape or (1,)))
    sizes = list(source.shape or (1,))
    row = np.zeros(len(labels), dtype=np.int64)
    if batch_axis is not None:
        row = coordinates.pop(batch_axis)
        sizes.pop(batch_axis)
    ranks = [np.unique(values, return_inverse=True)[1] for values in coordinates if (values != values[0]).any()]
    counts = [int(rank.max()) + 1 for rank in ranks]
    if not ranks:
        return row, np.zeros_like(row), None
    index = np.ravel_multi_index(ranks, counts)
    if len(ranks) == 1 or source.made is Made.MERGED or source.ids is not None:
        return row, index, None
    return row, index, (math.prod(counts[:-2]), counts[-2], counts[-1])


def _grid_of_positions(positions: Floats, index: Ints) -> tuple[int, int, int] | None:
    """Latents that the model gets flattened, as Flux's are, show their grid in their rotary positions."""
    if np.isnan(positions).any():
        return None
    ranks = [np.unique(values, return_inverse=True)[1] for values in positions if (values != values[0]).any()]
    ranks.sort(key=lambda rank: int(np.count_nonzero(np.diff(rank))))  # the axis that changes most often is the last
    counts = [int(rank.max()) + 1 for rank in ranks]
    if len(ranks) < 2 or math.prod(counts) != len(index) or (np.ravel_multi_index(ranks, counts) != index).any():
        return None
    return math.prod(counts[:-2]), counts[-2], counts[-1]


def _numbers_in(labels: Ints) -> list[int]:
    return list(dict.fromkeys((labels[labels > 0] >> ELEMENT_BITS).tolist()))


def _ordered(calls: SceneCalls, streams: dict[int, Stream]) -> list[Stream]:
    """Streams that are only read come first, then the others as attention met them. Joint attention keeps its order."""
    asking = set(np.unique(calls.queries >> ELEMENT_BITS).tolist())
    order = sorted(streams, key=lambda number: number in asking)
    joint = max((_numbers_in(keys.labels()) for _, keys in reversed(calls.sides)), key=len)
    in_joint_order = iter(joint)
    return [streams[next(in_joint_order) if number in joint else number] for number in order]


def _mark_generation(calls: SceneCalls, streams: dict[int, Stream]) -> bool:
    """Ids that a later pass brings to the last layer are generated, and what that layer had before is the prompt."""
    last = calls.scene.passes[-1].layers[-1]
    chain: dict[int, Pass] = {}
    for one_pass in calls.scene.passes:
        for layer in one_pass.layers:
            for call in layer.rectangles if (layer.name, layer.turn) == (last.name, last.turn) else ():
                for number in _numbers_in(call.queries.labels()):
                    chain.setdefault(number, one_pass)
    first_pass = next(iter(chain.values()), None)
    later = [streams[number] for number, one_pass in chain.items() if one_pass is not first_pass]
    if not later or any(stream.source.ids is None for stream in later):
        return False
    for number in chain:
        streams[number].role, streams[number].is_decoder = PROMPT, True
    count = 0
    for stream in later:
        stream.role, stream.index = GENERATED, stream.index + count
        count = int(stream.index.max()) + 1
    return True


def mark_padding(streams: Sequence[Stream], passes: Sequence[Pass]) -> list[str]:
    """Set each stream's padding from the mask that was given for it. Returns the masks that fit no one stream."""
    unmatched = []
    for one_pass in passes:
        new = [stream for stream in streams if stream.first_pass is one_pass]
        if any(stream.role == GENERATED for stream in new):
            _mark_later_padding(new, one_pass)
            continue
        for name, values in one_pass.side_inputs.items():
            flags = _padding_flags(name, values)
            if flags is None or not flags.any() or _mark_one_stream(name, flags, new) or _mark_joint(flags, new):
                continue
            # A later pass may be given the mask of an earlier one again, as a decoder is given its encoder's.
            if not any(stream.padding.any() and _rows_and_length(stream) == flags.shape for stream in streams):
                unmatched.append(name)
    for stream in streams:
        if stream.source.replaced is not None:
            stream.padding &= ~np.isin(stream.labels, stream.source.replaced)
    return unmatched


def _mark_later_padding(streams: Sequence[Stream], one_pass: Pass) -> None:
    """A later pass's mask repeats that of the cache. Its last columns are those of a further chunk of the prompt."""
    values = one_pass.side_inputs.get("attention_mask")
    flags = None if values is None else _padding_flags("attention_mask", values)
    for stream in streams:
        rows, length = _rows_and_length(stream) or (0, 0)
        # A mask that hides a lone new token was not widened for it.
        if flags is not None and not stream.source.name.startswith("decoder") and len(flags) == rows and length > 1:
            stream.padding |= flags[:, -length:][stream.row, _columns(stream) % min(length, flags.shape[1])]


def _mark_one_stream(name: str, flags: Bools, streams: Sequence[Stream]) -> bool:
    fitting = [stream for stream in streams if _rows_and_length(stream) == flags.shape]
    best = max((_likeness(name, stream) for stream in fitting), default=0)
    chosen = [stream for stream in fitting if _likeness(name, stream) == best >= 0]
    if len(chosen) == 1:
        chosen[0].padding |= flags[chosen[0].row, _columns(chosen[0])]
    return len(chosen) == 1


def _mark_joint(flags: Bools, streams: Sequence[Stream]) -> bool:
    """One mask may cover all streams end to end, as Chroma's covers its caption and its latents."""
    lengths = [int(stream.index.max()) + 1 for stream in streams]
    if sum(lengths) != flags.shape[1] or any(stream.row.max() + 1 != len(flags) for stream in streams):
        return False
    for stream, start in zip(streams, offsets(lengths), strict=False):
        stream.padding |= flags[stream.row, start + stream.index]
    return True


def _padding_flags(name: str, values: NDArray[Any]) -> Bools | None:
    """[rows, tokens], or None if this input is no mask of padding."""
    if not _MASKS_PADDING.search(name) or "pixel" in name or not values.size or not values.ndim:
        return None
    if values.size != values.shape[-1] * (len(values) if values.ndim > 1 else 1):
        return None
    values = values.reshape(-1, values.shape[-1])
    if values.min() <= BLOCKS_AT:
        return values <= BLOCKS_AT
    return values != 0 if "key_padding" in name else values == 0


def _token_axis(stream: Stream) -> int | None:
    """For ids of [rows, tokens] or vectors of [rows, tokens, features], in either order: the axis of the tokens."""
    source = stream.source
    if source.made not in (Made.INPUT, Made.LOOKED_UP) or len(source.shape) != 2 + (source.ids is None):
        return None
    return 1 if (np.unravel_index(stream.elements, source.shape)[0] == stream.row).all() else 0


def _rows_and_length(stream: Stream) -> tuple[int, int] | None:
    axis = _token_axis(stream)
    return None if axis is None else (stream.source.shape[1 - axis], stream.source.shape[axis])


def _columns(stream: Stream) -> Ints:
    return np.unravel_index(stream.elements, stream.source.shape)[_token_axis(stream) or 0]


def _likeness(mask: str, stream: Stream) -> int:
    """How well the names agree: `encoder_attention_mask` is for `encoder_hidden_states`. Below 0, they contradict."""
    of_mask, of_stream = (set(re.split(r"[_. ]", name)) - _SAYS_NOTHING for name in (mask, stream.name))
    if ("decoder" in of_mask) != ("decoder" in of_stream):
        return -1
    return 100 + 2 * len(of_mask & of_stream) - len(of_mask ^ of_stream)


def mark_targets(streams: Sequence[Stream], passes: Sequence[Pass]) -> None:
    """Give `labels` to the decoder, whose token at the same place predicts each, or else to the only text that fits."""
    for one_pass in passes:
        labels = one_pass.side_inputs.get("labels")
        if labels is None or labels.dtype.kind != "i":
            continue
        texts = [
            s
            for s in streams
            if s.first_pass is one_pass and s.source.ids is not None and s.source.shape == labels.shape
        ]
        decoders = [stream for stream in texts if stream.is_decoder and not stream.role]
        if len(decoders) == 1:
            decoders[0].targets = labels.ravel()[decoders[0].elements]
        elif len(texts) == 1 and ((labels.ravel() == texts[0].source.ids) | (labels.ravel() == IGNORE)).all():
            following = np.concatenate([labels[..., 1:], np.full_like(labels[..., :1], IGNORE)], axis=-1)
            texts[0].targets, texts[0].is_decoder = following.ravel()[texts[0].elements], True


def laid_out(streams: Sequence[Stream]) -> tuple[Layout, Ints]:
    """Lay the streams out sample by sample, each sample as one row. Returns the layout and its tokens' labels."""
    splits: dict[int, list[Split]] = {}
    labels: dict[int, list[Ints]] = {}
    items: dict[tuple[int, Modality], dict[Any, int]] = {}
    for stream in streams:
        order = np.argsort(stream.sample, kind="stable")
        for chosen in np.split(order, run_starts(stream.sample[order])[1:]):
            sample = int(stream.sample[chosen[0]])
            numbers = items.setdefault((sample, stream.kind.modality), {})
            of_sample = splits.setdefault(sample, [])
            for is_padding, run in groupby(_segments(stream, chosen, numbers), _is_padding):
                mode = Mode.PADDING if is_padding else Mode.CAUSAL if stream.is_decoder else Mode.FULL
                split = Split(mode, list(run), stream.kind.label)
                if (
                    stream.role == GENERATED
                    and of_sample
                    and (of_sample[-1].mode, of_sample[-1].name) == (mode, split.name)
                ):
                    split = split._replace(segments=[*of_sample.pop().segments, *split.segments])
                of_sample.append(split)
            labels.setdefault(sample, []).append(stream.labels[chosen])
    in_order = [np.concatenate(labels[sample]) for sample in sorted(splits)]
    layout = build_layout([Document(splits[sample]) for sample in sorted(splits)], row_lens=list(map(len, in_order)))
    return layout, np.concatenate(in_order)


def _is_padding(segment: Segment) -> bool:
    return segment.kind.modality is Modality.PADDING


def _segments(stream: Stream, chosen: Ints, item_numbers: dict[Any, int]) -> Iterator[Segment]:
    """The segments of one stream's tokens in one sample."""
    ids = None if stream.source.ids is None else stream.source.ids[stream.elements[chosen]]
    targets = None if stream.targets is None else stream.targets[chosen]
    has_loss = np.zeros(len(chosen), dtype=bool) if targets is None else targets != IGNORE
    row, index, padding = stream.row[chosen], stream.index[chosen], stream.padding[chosen]
    _, height, width = stream.grid or (1, 1, 1)
    kind = stream.kind
    starts = run_starts(row, index - np.arange(len(chosen)), padding, has_loss).tolist()
    for start, stop in zip(starts, [*starts[1:], len(chosen)], strict=True):
        item = GENERATED if stream.role == GENERATED else stream.source, int(row[start])
        yield Segment(
            Kind(Modality.PADDING, f"padding of {stream.name}") if padding[start] else kind,
            stop - start,
            Placement(diagonal=not stream.grid),
            item=item_numbers.setdefault(item, len(item_numbers)),
            first=int(index[start]),
            height=height,
            width=width,
            loss=Loss.CROSS_ENTROPY if has_loss[start] else Loss.NONE,
            ids=None if ids is None else ids[start:stop],
            labels=None if targets is None else targets[start:stop],
        )
