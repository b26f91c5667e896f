"""Lay out interleaved samples as BAGEL does. Each item of a sample becomes one attention split.

A text is causal, and its positions count up. An image is bidirectional, and has one position for all of its tokens:

    token      BOS  a  b  EOS  <start>  patch  patch  <end>  BOS  c  EOS
    position   0    1  2  3    4        4      4      4      5    6  7
"""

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
PATCH_KINDS = {
    "vit_image": Kind(Modality.VIT, "ViT image", grid=True),
    "vae_image": Kind(Modality.VISION, "VAE image", grid=True),
    "vae_video": Kind(Modality.VISION, "VAE video", "frame", grid=True),
}


class BagelItem(NamedTuple):
    """A text, image or video, reduced to what decides its layout."""

    form: str  # its key in a config: "text", or a key of `PATCH_KINDS`
    loss: bool = False
    ids: Ids = ()  # a text's tokens, without BOS and EOS
    pixels: tuple[int, int] = (0, 0)  # the height and width of an image, or of a video's frames
    frame_indexes: Sequence[int] = (0,)  # each frame's number in the source video. An image is one frame


class BagelSample(NamedTuple):
    items: Sequence[BagelItem]
    repeat: int = 1


def patch_size(modality: Modality, options: Options) -> int:
    """Return the side of the square of pixels that one ViT or VAE token covers."""
    return options.vit_patch_size if modality == Modality.VIT else options.vae_image_downsample


def table_side(modality: Modality, options: Options) -> int:
    """Return the side of the ViT's or the VAE's square table of 2D position embeddings."""
    return options.max_num_patch_per_side if modality == Modality.VIT else options.max_latent_size


def interleaved_layout(samples: Sequence[BagelSample], options: Options, markers: Markers) -> Layout:
    """Pack the samples into one sequence. If some items cannot be packed, the error lists all of them."""
    problems = [
        f"samples[{sample_index}].items[{item_index}].{problem}"
        for sample_index, sample in enumerate(samples)
        for item_index, item in enumerate(sample.items)
        for problem in _item_problems(item, options)
    ]
    if problems:
        raise SeqvizError(problems)
    frames = sum(len(item.frame_indexes) for sample in samples for item in sample.items)
    limits.require_within(3 * frames, limits.SEGMENTS, "segments (three for each text or frame)", "Use fewer frames.")
    return build_layout([_document(sample, options, markers) for sample in samples], next_token_labels=True)


def _item_problems(item: BagelItem, options: Options) -> Iterator[str]:
    if item.form == "text":
        return
    patch = patch_size(PATCH_KINDS[item.form].modality, options)
    if any(side == 0 or side % patch for side in item.pixels):
        nearest = [max(1, round(side / patch)) * patch for side in item.pixels]
        yield f"{item.form}: {list(item.pixels)} is not a whole number of {patch}-pixel patches. Resize to {nearest}."
    if not item.frame_indexes:
        yield "vae_video: it has no frames. Give frame_indexes, such as [0, 8, 16]."
    for previous, index in pairwise(item.frame_indexes):
        if index < previous:
            yield f"frame_indexes: {index} comes after {previous}, so positions would run backwards. Sort them."
            break


def _document(sample: BagelSample, options: Options, markers: Markers) -> Document:
    splits = []
    position = 0
    items_so_far: Counter[Modality] = Counter()
    for item in sample.items:
        if item.form == "text":
            modality = Modality.TEXT
            splits.append(_text_split(item, position, items_so_far[modality], markers))
            position += len(item.ids) + 2  # with BOS and EOS
        else:
            modality = PATCH_KINDS[item.form].modality
            image_number = items_so_far[Modality.VIT] + items_so_far[Modality.VISION]
            splits.append(_image_split(item, position, items_so_far[modality], image_number, options, markers))
            position += item.frame_indexes[-1] - item.frame_indexes[0]
            # A noisy image uses up no position: its clean copy, or whatever follows, starts at the same one.
            if not item.loss:
                position += 1
        items_so_far[modality] += 1
    return Document(splits, sample.repeat)


def _text_split(item: BagelItem, position: int, item_number: int, markers: Markers) -> Split:
    length = len(item.ids)
    loss, weight = Loss.NONE, 1.0
    if item.loss:
        # BOS and each token predict the next one. BAGEL weights them by one over the square root of their number.
        loss, weight = Loss.CROSS_ENTROPY, (length + 1) ** -0.5
    segments = [
        Segment(BOS, 1, Placement(position), item_number, loss=loss, weight=weight, ids=(markers.bos_token_id,)),
        Segment(TEXT, length, Placement(position + 1), item_number, loss=loss, weight=weight, ids=item.ids),
        Segment(EOS, 1, Placement(position + 1 + length), item_number, ids=(markers.eos_token_id,)),
    ]
    return Split(Mode.CAUSAL, segments, "text")


def _image_split(
    item: BagelItem, position: int, item_number: int, image_number: int, options: Options, markers: Markers
) -> Split:
    """Lay out an image or a video: each frame's patches, between a start and an end marker.

    `item_number` counts the sample's earlier items of the same modality. `image_number` counts its earlier ViT and
    VAE items together, and numbers the markers, which are the same tokens for both.
    """
    kind = PATCH_KINDS[item.form]
    height, width = (side // patch_size(kind.modality, options) for side in item.pixels)
    area = height * width
    loss = Loss.NONE
    if item.loss:
        kind, loss = kind._replace(label=f"noisy {kind.label}"), Loss.MSE
    segments = []
    for frame, source_index in enumerate(item.frame_indexes):
        placement = Placement(position + source_index - item.frame_indexes[0], step=0)
        segments += [
            Segment(OPENING, 1, placement, image_number, frame, ids=(markers.start_of_generation,)),
            Segment(kind, area, placement, item_number, frame * area, height, width, loss),
            Segment(CLOSING, 1, placement, image_number, frame, ids=(markers.end_of_generation,)),
        ]
    # Later tokens cannot attend to a noise split. BAGEL uses one only for a single noisy frame.
    mode = Mode.NOISE if item.loss and len(item.frame_indexes) == 1 else Mode.FULL
    return Split(mode, segments, kind.label)
