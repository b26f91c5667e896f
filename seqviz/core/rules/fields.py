"""What a rule can ask of a token: the fields of `q` and `k`."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core.layout import Layout, Loss, Modality, Mode
from seqviz.core.layout.parts import UNFRAMED
from seqviz.core.layout.table import NO_SAMPLE, Tokens
from seqviz.core.run_lengths import Bools, Ints, ints

if TYPE_CHECKING:
    import pandas as pd

MISSING = -1
POSITIONS = ("position", "position_h", "position_w")
FIELDS = ("index", "modality", "item", "frame", "row", "column", "camera", "noisy", "split", *POSITIONS)
MODALITY_NAMES = tuple(modality.name.lower() for modality in Modality)


def noisy_segments(layout: Layout) -> Bools:
    """Flag the segments that are denoised, or that lie in a noise split."""
    table = layout.segments
    return (table.loss == Loss.MSE) | (layout.splits.mode[table.split] == Mode.NOISE)


@dataclass(frozen=True, eq=False)
class TokenFields:
    """The fields of some tokens of a layout. Each is computed when it is asked for."""

    layout: Layout
    indexes: Ints

    @cached_property
    def _tokens(self) -> Tokens:
        return self.layout.tokens(self.indexes)

    @cached_property
    def sample(self) -> Ints:
        return self.layout.segments.sample[self._tokens.segment]

    def values(self, name: str) -> NDArray[Any]:
        """Return one of `FIELDS` for each token. A modality is given as its code."""
        table, segment = self.layout.segments, self._tokens.segment
        if name == "modality":
            return table.modality[segment]
        if name == "noisy":
            return noisy_segments(self.layout)[segment]
        return np.where(self.sample == NO_SAMPLE, MISSING, self._number(name))

    def readable(self, name: str) -> NDArray[Any]:
        """Return a field as a user sees it, with a modality as its name."""
        values = self.values(name)
        return np.array(MODALITY_NAMES)[values] if name == "modality" else values

    def _number(self, name: str) -> Any:
        layout, tokens = self.layout, self._tokens
        table, segment = layout.segments, tokens.segment
        if name == "index":
            # Padding may interrupt a sample, and is not counted.
            real_lengths = np.where(table.sample == NO_SAMPLE, 0, table.length)
            first_index = self._from_sample_start(np.cumsum(real_lengths) - real_lengths)
            return (first_index - table.start)[segment] + tokens.index
        if name == "split":
            return self._from_sample_start(table.split)[segment]
        if name == "item":
            return table.item[segment]
        if name in POSITIONS:
            positions, axis = layout.positions(tokens), POSITIONS.index(name)
            return positions[axis] if axis < len(positions) else MISSING
        kind_of_token = table.kind[segment]
        if name == "camera":
            return ints([MISSING if kind.camera is None else kind.camera for kind in layout.kinds])[kind_of_token]
        has_field = [
            kind.shape_known and kind.modality not in UNFRAMED and bool(kind.grid or (kind.unit and name == "frame"))
            for kind in layout.kinds
        ]
        return np.where(np.array(has_field)[kind_of_token], getattr(tokens, name), MISSING)

    def _from_sample_start(self, counter: Ints) -> Ints:
        """Subtract from each segment's value that of its sample's first segment."""
        _, first_segment, sample = np.unique(self.layout.segments.sample, return_index=True, return_inverse=True)
        return counter - counter[first_segment[sample]]


def token_table(layout: Layout) -> "pd.DataFrame":
    """Build the table that `Batch.tokens` returns."""
    import pandas as pd

    fields = TokenFields(layout, np.arange(layout.length))
    columns: dict[str, Any] = {"sample": fields.sample} | {name: fields.values(name) for name in FIELDS}
    columns["modality"] = pd.Categorical.from_codes(columns["modality"], pd.Index(MODALITY_NAMES))
    return pd.DataFrame(columns).rename_axis("token")
