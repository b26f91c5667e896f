"""Rows that a trainer joins from several keys, such as a prompt and its completion."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Bools, Ints, expand_runs, offsets
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.fields import Array, Field
from seqviz.formats.dumps.keys import DumpInputs


@dataclass(frozen=True, eq=False)
class JoinedRows:
    """Values for each token, in rows that may be uneven."""

    key: str
    values: Array  # end to end
    lens: Ints

    @classmethod
    def of(cls, field: Field, *, whole: bool = True) -> "JoinedRows":
        bounds.require_tokens(field.size)
        values = field.whole if whole else field.values
        if field.lens is not None:
            return cls(field.key, values, field.lens)
        if not values.ndim or not len(values):
            raise SeqvizError(f"{field.key}: this has no rows. Give [batch, tokens].")
        return cls(field.key, values.ravel(), np.full(int(np.prod(values.shape[:-1])), values.shape[-1]))

    def holding(self, values: Array | int) -> "JoinedRows":
        return replace(self, values=np.broadcast_to(values, self.values.shape))

    def where(self, kept: Bools) -> "JoinedRows":
        return JoinedRows(self.key, self.values[kept], self.holding(kept).sums())

    def sums(self) -> Array:
        return np.diff(np.concatenate([[0], np.cumsum(self.values)])[offsets(self.lens)])

    def first_true(self) -> Ints:
        """The column of each row's first value that is not 0, or else the row's length."""
        edges, true = offsets(self.lens), np.append(np.flatnonzero(self.values), len(self.values))
        return np.minimum(true[np.searchsorted(true, edges[:-1])] - edges[:-1], self.lens)

    def split(self) -> list[Array]:
        return np.split(self.values, np.cumsum(self.lens)[:-1])

    def then(self, other: "JoinedRows") -> "JoinedRows":
        """Each row, followed by the other's."""
        self.require_as_many(other)
        lens = self.lens + other.lens
        row, column = expand_runs(lens)
        own, values = column < self.lens[row], np.empty(len(row), np.result_type(self.values, other.values))
        values[own], values[~own] = self.values, other.values
        return JoinedRows(_both(self.key, other.key), values, lens)

    def above(self, other: "JoinedRows") -> "JoinedRows":
        self.require_as_many(other)
        values, lens = np.append(self.values, other.values), np.append(self.lens, other.lens)
        return JoinedRows(_both(self.key, other.key), values, lens)

    def require_as_many(self, other: "JoinedRows") -> None:
        if len(self.lens) != len(other.lens):
            raise SeqvizError(
                f"{other.key}: there are {len(other.lens):,} rows, but `{self.key}` has {len(self.lens):,}. Give as "
                "many of each."
            )

    def field(self) -> Field:
        even = (self.lens == self.lens[0]).all()
        return Field(self.key, self.values.reshape(len(self.lens), -1) if even else self.values)


def _both(first: str, second: str) -> str:
    return " + ".join(dict.fromkeys([*first.split(" + "), *second.split(" + ")]))


def beside(inputs: DumpInputs, role: str, ids: JoinedRows) -> JoinedRows:
    """The role's value for each of these ids; without the role, 1."""
    if role not in inputs:
        return ids.holding(1)
    rows = JoinedRows.of(inputs[role])
    if not np.array_equal(rows.lens, ids.lens):
        raise SeqvizError(f"{rows.key}: its shape is not that of `{ids.key}`. Give one value for each token.")
    return rows


def with_rows(inputs: DumpInputs, rows: Mapping[str, JoinedRows], prompt_lens: Ints | None = None) -> DumpInputs:
    """With these roles filled. `prompt_lens` counts the columns before each completion, padding included."""
    roles = {**inputs.roles, **{role: each.field() for role, each in rows.items()}}
    if (ids := rows.get("input_ids")) and (ids.lens != ids.lens[0]).any():
        roles["row_offsets"] = Field(ids.key, offsets(ids.lens))
    if prompt_lens is not None:
        roles["context_lengths"] = Field("the prompts' lengths", prompt_lens)
    return replace(inputs, roles=roles)
