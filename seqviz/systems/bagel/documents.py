"""Interleaved samples as a layout: one split for each item."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Document, Kind, Layout, Loss, Modality, Mode, Placement, Segment, Split, build_layout
from seqviz.core.layout.parts import Ids
from seqviz.systems.bagel.schema import Markers, Options

BOS = Kind(Modality.TEXT, "BOS", role="bos")
TEXT = Kind(Modality.TEXT, "text", "token")
EOS = Kind(Modality.TEXT, "EOS", role="eos")
OPENING = Kind(Modality.TEXT, "start of image", role="opening")
CLOSING = Kind(Modality.TEXT, "end of image", role="closing")
PATCHES = {
    "vit_image": Kind(Modality.VIT, "ViT image", grid=True),
    "vae_image": Kind(Modality.VISION, "VAE image", grid=True),
    "vae_video": Kind(Modality.VISION, "VAE video", "frame", grid=True),
}


class Item(NamedTuple):
    form: str  # its key in a config
    loss: bool = False
    ids: Ids = ()
    pixels: tuple[int, int] = (0, 0)
    frame_indexes: Sequence[int] = (0,)


class Sample(NamedTuple):
    items: Sequence[Item]
    repeat: int = 1


def patch_size(modality: Modality, options: Options) -> int:
    return options.vit_patch_size if modality == Modality.VIT else options.vae_image_downsample


def table_side(modality: Modality, options: Options) -> int:
    return options.max_num_patch_per_side if modality == Modality.VIT else options.max_latent_size


def interleaved_layout(samples: Sequence[Sample], options: Options, markers: Markers) -> Layout:
    problems = [
        f"samples[{s}].items[{i}].{problem}"
        for s, sample in enumerate(samples)
        for i, item in enumerate(sample.items)
        for problem in _problems(item, options)
    ]
    if problems:
        raise SeqvizError(problems)
    frames = sum(len(item.frame_indexes) for sample in samples for item in sample.items)
    limits.require_within(3 * frames, limits.SEGMENTS, "segments (three for each text or frame)", "Use fewer frames.")
    return build_layout([_document(sample, options, markers) for sample in samples], next_token_labels=True)


def _problems(item: Item, options: Options) -> Iterator[str]:
    if item.form == "text":
        return
    patch = patch_size(PATCHES[item.form].modality, options)
    if any(side % patch or not side for side in item.pixels):
        fitting = [max(1, round(side / patch)) * patch for side in item.pixels]
        yield f"{item.form}: {list(item.pixels)} is not a whole number of {patch}-pixel patches. Resize to {fitting}."
    if not item.frame_indexes:
        yield "vae_video: it has no frames. Give frame_indexes, such as [0, 8, 16]."
    if fall := next(((a, b) for a, b in pairwise(item.frame_indexes) if b < a), None):
        yield f"frame_indexes: {fall[1]} comes after {fall[0]}, so positions would run backwards. Sort them."


def _document(sample: Sample, options: Options, markers: Markers) -> Document:
    splits, position = [], 0
    before: Counter[Modality] = Counter()
    for item in sample.items:
        if item.form == "text":
            modality = Modality.TEXT
            splits.append(_text(item, position, before[modality], markers))
            position += len(item.ids) + 2
        else:
            modality = PATCHES[item.form].modality
            image = before[Modality.VIT] + before[Modality.VISION]
            splits.append(_frames(item, position, (before[modality], image), options, markers))
            # A noisy image takes up no position: its clean copy, or whatever follows, starts at the same one.
            position += item.frame_indexes[-1] - item.frame_indexes[0] + (not item.loss)
        before[modality] += 1
    return Document(splits, sample.repeat)


def _text(item: Item, position: int, number: int, markers: Markers) -> Split:
    count = len(item.ids)
    loss, weight = (Loss.CROSS_ENTROPY, (count + 1) ** -0.5) if item.loss else (Loss.NONE, 1.0)
    segments = [
        Segment(BOS, 1, Placement(position), number, loss=loss, weight=weight, ids=(markers.bos_token_id,)),
        Segment(TEXT, count, Placement(position + 1), number, loss=loss, weight=weight, ids=item.ids),
        Segment(EOS, 1, Placement(position + 1 + count), number, ids=(markers.eos_token_id,)),
    ]
    return Split(Mode.CAUSAL, segments, "text")


def _frames(item: Item, position: int, numbers: tuple[int, int], options: Options, markers: Markers) -> Split:
    """`numbers` count the item among those of its modality, and among all images."""
    kind, (number, image) = PATCHES[item.form], numbers
    height, width = (side // patch_size(kind.modality, options) for side in item.pixels)
    area, loss = height * width, Loss.MSE if item.loss else Loss.NONE
    if item.loss:
        kind = kind._replace(label=f"noisy {kind.label}")
    segments = []
    for frame, index in enumerate(item.frame_indexes):
        shared = Placement(position + index - item.frame_indexes[0], step=0)
        segments += [
            Segment(OPENING, 1, shared, image, frame, ids=(markers.start_of_generation,)),
            Segment(kind, area, shared, number, frame * area, height, width, loss),
            Segment(CLOSING, 1, shared, image, frame, ids=(markers.end_of_generation,)),
        ]
    return Split(Mode.NOISE if item.loss and len(item.frame_indexes) == 1 else Mode.FULL, segments, kind.label)
