"""A dump token by token, in one form for every convention. Rows lie end to end."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from seqviz.inputs.dumps.attention import FullMask, KeyMask
from seqviz.inputs.dumps.boundaries import Offsets
from seqviz.inputs.dumps.fields import Array
from seqviz.layout import Kind, Modality
from seqviz.layout.parts import IGNORE
from seqviz.runs import Bools, Floats, Ints, changes, covered, locate, offsets, spread

IMAGE = Kind(Modality.VISION, "image", grid=True)
VIDEO = Kind(Modality.VISION, "video", "frame", grid=True)


@dataclass(frozen=True, eq=False)
class Stream:
    """The tokens of one modality, with the grids that they are said to fill in order."""

    kind: Kind
    indexes: Ints
    shapes: Ints | None = None  # [items, 3], in tokens
    key: str = ""  # of the shapes

    @cached_property
    def sizes(self) -> Ints:
        """Of the items: by their shapes if those fit, else each unbroken run is one."""
        return self.shapes.prod(axis=1) if self.shapes is not None and self.fits else self.run_lens

    @cached_property
    def run_lens(self) -> Ints:
        return np.diff(changes(self.indexes - np.arange(len(self.indexes))), append=len(self.indexes))

    @cached_property
    def fits(self) -> bool:
        return self.shapes is not None and self.shapes.prod(axis=1, dtype=float).sum() == len(self.indexes)

    @cached_property
    def places(self) -> tuple[Ints, Ints]:
        """Each token's item, and its row-major place in it."""
        return spread(self.sizes)

    @cached_property
    def firsts(self) -> Ints:
        """For each token, the first token of its item."""
        return self.indexes[offsets(self.sizes)[self.places[0]]]


@dataclass(frozen=True, eq=False)
class Positions:
    values: Array  # [1 or 3, N]
    text: Array | None  # [N]: the plain count from which boundaries are read
    dtype: str


@dataclass(frozen=True, eq=False)
class Reach:
    """Without a full mask: where the kernel starts afresh, and why that may differ from the documents."""

    opens: Bools
    cause: str = ""
    needs: tuple[str, ...] = ()  # the facts without which this is only the likely case
    unreached: Bools | None = None  # tokens that lie in no segment


@dataclass(frozen=True, eq=False, kw_only=True)
class Tape:
    row_edges: Ints
    opens: Bools  # where a row or a document starts
    padding: Bools
    ids: Ints | None = None  # NO_ID for tokens that have none
    positions: Positions | None = None
    targets: Ints | None = None  # what each token is trained to predict, after any shift and loss mask
    pre_shifted: bool = True
    weights: Floats | None = None
    denoised: Bools | None = None
    timesteps: Floats | None = None
    streams: tuple[Stream, ...] = ()
    parts: tuple[tuple[Kind, Ints], ...] = ()  # tokens with a name of their own, such as EOS
    splits: tuple[Ints, Ints] | None = None  # lengths and modes; None where all is causal
    offsets: Offsets | None = None
    marks: dict[str, Bools] = field(default_factory=dict)  # where segments start, by the role that says so
    key_mask: KeyMask | None = None
    full_mask: FullMask | None = None
    reach: Reach | None = None

    @property
    def length(self) -> int:
        return len(self.opens)

    @cached_property
    def document(self) -> Ints:
        return np.cumsum(self.opens) - 1

    @cached_property
    def starts(self) -> Ints:
        """Each document's first token that is no padding."""
        real = np.flatnonzero(~self.padding)
        return real[changes(self.document[real])]

    @cached_property
    def later_starts(self) -> Ints:
        """The starts that follow another document in their row."""
        return np.delete(self.starts, changes(self.row_of(self.starts)))

    @cached_property
    def continues(self) -> Bools:
        """Whether a token and the one before it are both real, and of one document."""
        return ~self.opens & ~self.padding & ~np.roll(self.padding, 1)

    @cached_property
    def scored(self) -> Bools:
        return np.zeros(self.length, dtype=bool) if self.targets is None else self.targets != IGNORE

    @cached_property
    def is_text(self) -> Bools:
        text = ~self.padding
        for stream in self.streams:
            text[stream.indexes] = False
        return text

    @cached_property
    def masked(self) -> Bools:
        """The padding that a mask marks."""
        mask = self.key_mask or self.full_mask
        return mask.padding if mask else np.zeros(self.length, dtype=bool)

    @cached_property
    def idle_tails(self) -> Bools:
        """What may be padding though no fact says so: a run of one id, with no loss, that ends a row."""
        if self.ids is None:
            return np.zeros(self.length, dtype=bool)
        starts, ends = self.row_edges[:-1], self.row_edges[1:]
        live = (self.ids != np.repeat(self.ids[ends - 1], ends - starts)) | self.scored
        last_live = np.maximum.reduceat(np.where(live, np.arange(self.length), -1), starts)
        return covered(np.maximum(last_live + 1, starts), ends, self.length)

    def row_of(self, tokens: Ints) -> Ints:
        return locate(self.row_edges[:-1], tokens)

    def in_rows(self, rows: Bools) -> Bools:
        return np.repeat(rows, np.diff(self.row_edges))

    def rows_with(self, tokens: Bools) -> Bools:
        return np.logical_or.reduceat(tokens, self.row_edges[:-1])
