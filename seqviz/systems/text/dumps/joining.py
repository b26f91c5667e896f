"""Joining a dump's keys into plain rows, as its trainer does: a prompt and its completion, or chosen and rejected."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Bools, Ints, expand_runs, offsets
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.fields import Array, DumpField
from seqviz.formats.dumps.keys import DumpInputs


@dataclass(frozen=True, eq=False)
class JoinedRows:
    """One value for each token, in rows that may differ in length."""

    key: str  # the dump's keys that these came from, for messages: "prompt_ids + completion_ids"
    values: Array  # [tokens]: the rows, end to end
    lens: Ints  # [rows]

    @classmethod
    def of(cls, field: DumpField, *, as_integers: bool = True) -> "JoinedRows":
        """Read a field's rows. With `as_integers`, a field that holds anything but whole numbers is refused."""
        bounds.require_tokens(field.size)
        values = field.whole if as_integers else field.values
        if field.lens is not None:
            return cls(field.key, values, field.lens)
        if not values.ndim or not len(values):
            raise SeqvizError(f"{field.key}: this has no rows. Give [batch, tokens].")
        row_count, width = int(np.prod(values.shape[:-1])), values.shape[-1]
        return cls(field.key, values.ravel(), np.full(row_count, width))

    def with_values(self, values: Array | int) -> "JoinedRows":
        """Make rows of the same lengths with other values, or with one value throughout."""
        return replace(self, values=np.broadcast_to(values, self.values.shape))

    def select(self, kept: Bools) -> "JoinedRows":
        """Keep the tokens for which `kept` is true."""
        return JoinedRows(self.key, self.values[kept], self.with_values(kept).row_sums())

    def row_sums(self) -> Array:
        sum_before = np.concatenate([[0], np.cumsum(self.values)])
        return np.diff(sum_before[offsets(self.lens)])

    def first_true(self) -> Ints:
        """Find the column of each row's first value that is not 0, or else the row's length.

        `[[0, 0, 1], [0, 0]]` gives `[2, 2]`.
        """
        row_starts = offsets(self.lens)[:-1]
        # The last entry is found by rows that have nothing true in or after them.
        true_indexes = np.append(np.flatnonzero(self.values), len(self.values))
        next_true = true_indexes[np.searchsorted(true_indexes, row_starts)]
        return np.minimum(next_true - row_starts, self.lens)

    def split(self) -> list[Array]:
        return np.split(self.values, np.cumsum(self.lens)[:-1])

    def followed_by(self, other: "JoinedRows") -> "JoinedRows":
        """Append each of the other's rows to the row with the same number.

        `[[1], [2]]` followed by `[[3], [4]]` gives `[[1, 3], [2, 4]]`.
        """
        self.require_same_row_count(other)
        lens = self.lens + other.lens
        row, column = expand_runs(lens)
        from_self = column < self.lens[row]
        values = np.empty(len(row), np.result_type(self.values, other.values))
        values[from_self] = self.values
        values[~from_self] = other.values
        return JoinedRows(_joined_key(self.key, other.key), values, lens)

    def stacked_above(self, other: "JoinedRows") -> "JoinedRows":
        """Put the other's rows below these. Both must have the same number of rows."""
        self.require_same_row_count(other)
        values, lens = np.append(self.values, other.values), np.append(self.lens, other.lens)
        return JoinedRows(_joined_key(self.key, other.key), values, lens)

    def require_same_row_count(self, other: "JoinedRows") -> None:
        if len(self.lens) != len(other.lens):
            raise SeqvizError(
                f"{other.key}: there are {len(other.lens):,} rows, but `{self.key}` has {len(self.lens):,}. Give as "
                "many of each."
            )

    def field(self) -> DumpField:
        """Make a field that is [rows, width] if the rows are even, and flat if they are not."""
        is_even = (self.lens == self.lens[0]).all()
        return DumpField(self.key, self.values.reshape(len(self.lens), -1) if is_even else self.values)


def _joined_key(first: str, second: str) -> str:
    return " + ".join(dict.fromkeys([*first.split(" + "), *second.split(" + ")]))


def values_for(inputs: DumpInputs, role: str, ids: JoinedRows) -> JoinedRows:
    """Read a role that has one value for each of these ids, such as a mask. If the dump lacks it, all are 1."""
    if role not in inputs:
        return ids.with_values(1)
    rows = JoinedRows.of(inputs[role])
    if not np.array_equal(rows.lens, ids.lens):
        raise SeqvizError(f"{rows.key}: its shape is not that of `{ids.key}`. Give one value for each token.")
    return rows


def with_rows(inputs: DumpInputs, rows: Mapping[str, JoinedRows], prompt_lens: Ints | None = None) -> DumpInputs:
    """Fill these roles of the inputs. `prompt_lens` counts the columns before each completion, with padding."""
    roles = {**inputs.roles, **{role: values.field() for role, values in rows.items()}}
    ids = rows.get("input_ids")
    if ids and (ids.lens != ids.lens[0]).any():
        roles["row_offsets"] = DumpField(ids.key, offsets(ids.lens))
    if prompt_lens is not None:
        roles["context_lengths"] = DumpField("the prompts' lengths", prompt_lens)
    return replace(inputs, roles=roles)
