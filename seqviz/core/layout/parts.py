"""The values with which a packer describes a batch: documents, made of splits, made of segments."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from numpy.typing import NDArray

IGNORE = -100
"""The label of a token that predicts nothing."""

Ids = Sequence[int] | NDArray[Any]


class LabelledEnum(IntEnum):
    """An enum that is an integer in a layout's columns, and has a `label` to show to the user."""

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


class Modality(LabelledEnum):
    TEXT = 0
    VISION = 1
    ACTION = 2
    SOUND = 3
    VIT = 4
    TOKENS = 5  # the input does not say what they are
    PADDING = 6
    LIDAR = 7
    OTHER = 8  # a stream that seqviz does not know; its kind has its name

    @property
    def label(self) -> str:
        return {"VIT": "ViT", "LIDAR": "LiDAR"}.get(self.name) or super().label


UNFRAMED = (Modality.TEXT, Modality.TOKENS, Modality.PADDING)
"""Modalities that have no frames or steps."""


class Mode(LabelledEnum):
    """How a split attends. `Mask.from_splits` describes the first three."""

    CAUSAL = 0
    FULL = 1
    NOISE = 2
    PADDING = 3  # sees nothing, and is seen by nothing


class Loss(LabelledEnum):
    NONE = 0
    CROSS_ENTROPY = 1
    MSE = 2


class Kind(NamedTuple):
    """What a segment's tokens are. One of them is described as "<label> <unit> 3 · row 2, column 5"."""

    modality: Modality
    label: str
    unit: str = ""  # what a frame is called; empty where there is only one
    grid: bool = False  # whether rows and columns mean anything
    role: str = ""  # tells parts of one item apart when two packs are matched
    camera: int | None = None  # its number, where an item has several cameras
    context_name: str = ""  # for a camera of a context item, that item's name, such as "control 0"
    shape_known: bool = True  # False for media whose tokens were only counted, as where a dump's grids do not fit

    @property
    def stream(self) -> str:
        """What a pack's keys call it, as in `vision.sequence_indexes`."""
        return self.label if self.modality == Modality.OTHER else self.modality.name.lower()


PADDING = Kind(Modality.PADDING, "padding")


class Placement(NamedTuple):
    """The rule that gives a segment's tokens their positions.

    Frame t of the item is at time `step·t + offset + trunc(clock)`, or, with a rate, at
    `(step·t + offset) / rate · base_rate + clock` in float32. Height and width count from `corner`,
    unless `diagonal` makes them equal the time, as for text.
    """

    clock: float = 0
    offset: int = 0
    step: int = 1
    rate: float = 0
    base_rate: float = 0
    corner: int = 0
    diagonal: bool = True


class Segment(NamedTuple):
    """A run of one item's tokens that are alike in everything but their place in the item."""

    kind: Kind
    length: int
    placement: Placement = Placement()
    item: int = 0  # which text, image or clip this is part of, counted within the sample and modality
    first: int = 0  # the first token's row-major index in the item
    height: int = 1
    width: int = 1
    loss: Loss = Loss.NONE
    timestep: float = math.nan  # of the diffusion noise; NaN for clean tokens
    weight: float = 1.0  # of the loss
    ids: Ids | None = None  # a range or a memory-mapped slice stays unread until a view asks
    labels: Ids | None = None  # what each token is trained to predict


class Split(NamedTuple):
    """Consecutive segments that share an attention mode."""

    mode: Mode
    segments: Sequence[Segment]
    name: str = ""


class Document(NamedTuple):
    """Tokens that may attend to each other: one sample, unless the packer concatenates several."""

    splits: Sequence[Split]
    repeat: int = 1  # how many copies of the document follow one another
