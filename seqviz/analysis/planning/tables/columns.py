"""Choosing which of a table's columns to read.

A column is read in a *role*, such as `length`, `input_ids` or `frames`. Its *header* is whatever the file calls it.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

from seqviz.analysis.planning.tables.summaries import SummaryRows
from seqviz.analysis.planning.tables.table import SHAPE_COLUMNS, TOKEN_COLUMNS, WINDOWS
from seqviz.core.errors import SeqvizError
from seqviz.core.tokenizer import Tokenizer
from seqviz.core.validation.fields import display_value
from seqviz.formats.tables import UNNAMED, TableReader, cells_of
from seqviz.formats.tables.cells import holds_lists, number_in

FIRST_ROWS = 20  # the rows that are looked at to tell what a column holds
Columns = str | Sequence[str] | Mapping[str, str] | None
"""As the user names them: `frames,height,width`, `length=n`, a list of those, or a map of roles to headers."""

_ROLES = ("length", "input_ids", *TOKEN_COLUMNS, WINDOWS, *SHAPE_COLUMNS)
_NAMES = {name.replace("_", ""): name for name in (*_ROLES, "num_tokens")}
_NAMES |= {"lengths": "length", "numframes": "frames"}
# Units in brackets, and punctuation, which are ignored in a header.
_NOT_OF_THE_NAME = re.compile(r"""\(.*\)|\[.*\]|[-_ \u00a0\ufeff"'#*:.]""")
# pandas' index, and numbers that name a row or its class.
_NO_COUNT = re.compile(r"|unnamed: 0|__index_level_\d+__|(.*[_ ])?(id|idx|index|label|class)|labels", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about reading a table."""

    tokenizer: Tokenizer | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # headers by role; empty to go by their names
    summary_rows: SummaryRows = "auto"


@dataclass(frozen=True)
class Selection:
    """The columns that are read."""

    read: Mapping[str, str]  # headers by role
    notes: Sequence[str] = ()
    follows_keys: bool = False  # whether later records may spell these keys otherwise, or add others of their form

    def role_of(self, header: str) -> str | None:
        """Return the role that a column is read in, or None if it is not read."""
        for selected_role, selected in self.read.items():
            if header == selected:
                return selected_role
        name = column_name(header) if self.follows_keys else None
        role = "length" if name == "num_tokens" else name
        if "input_ids" in self.read:
            return role if role in ("input_ids", *TOKEN_COLUMNS) else None
        is_more_shape = role in SHAPE_COLUMNS and self.read.keys() <= set(SHAPE_COLUMNS)
        return role if role in self.read or is_more_shape else None


@lru_cache(maxsize=1024)
def column_name(header: str) -> str | None:
    """Our name for a header such as "Num Tokens" or "Height (px)"."""
    return _NAMES.get(_NOT_OF_THE_NAME.sub("", header[:100].strip().lower()))


def headers_by_role(given: Columns) -> dict[str, str]:
    """Parse the user's choice of columns. A header without a role has the role of its name, or else is the length.

    `"n"` gives `{"length": "n"}`, and `"frames=f,height"` gives `{"frames": "f", "height": "height"}`.
    """
    if isinstance(given, Mapping):
        given = [f"{role}={header}" for role, header in given.items()]
    chosen: dict[str, str] = {}
    entries = given.split(",") if isinstance(given, str) else map(str, given or ())
    for entry in filter(str.strip, entries):
        named, has_role, header = (part.strip() for part in entry.partition("="))
        role = column_name(named) or (None if has_role else "length")
        if role is None:
            raise SeqvizError(f"columns: there is no role {display_value(named)}. Use one of {', '.join(_ROLES)}.")
        if role == "num_tokens":
            role = "length"
        if role in chosen:
            raise SeqvizError(f"columns: two would be read as `{role}`. Give each a role, as in `frames=n`.")
        chosen[role] = header if has_role else named
    clip_roles = {"height", "width", WINDOWS}
    combinations = ({"length"}, {"input_ids", *TOKEN_COLUMNS}, set(SHAPE_COLUMNS), clip_roles)
    required: set[str] = set()
    if chosen.keys() & TOKEN_COLUMNS:
        required = {"input_ids"}
    elif WINDOWS in chosen:
        required = clip_roles
    if not any(required <= chosen.keys() <= combination for combination in combinations):
        raise SeqvizError(
            f"columns: {', '.join(chosen)} do not go together. Choose a length, or input_ids with their masks and "
            "labels, or shapes."
        )
    return chosen


def needed_columns(headers: Iterable[object], wanted: Mapping[str, str] | None = None) -> dict[str, int]:
    """Map each role to its column's index. The map is empty if no column is known, or a wanted one is missing."""
    if wanted:
        plain = [str(header).strip().lower() for header in headers]
        places = {role: plain.index(name.lower()) for role, name in wanted.items() if name.lower() in plain}
        return places if len(places) == len(wanted) else {}
    names = [column_name(str(header)) for header in headers]
    shapes, beside_ids = ([name for name in group if name in names] for group in (SHAPE_COLUMNS, TOKEN_COLUMNS))
    # Masks and labels say more than a length does, which may count padding.
    by_token = [["input_ids", *beside_ids]] if beside_ids else []
    for form in (*by_token, ["length"], ["num_tokens"], ["input_ids"], ["height", "width", WINDOWS], shapes):
        if all(name in names for name in form):
            for name in form:
                if names.count(name) > 1:
                    raise SeqvizError(f"two columns are called `{name}`. Rename or remove one.")
            return {"length" if name == "num_tokens" else name: names.index(name) for name in form}
    return {}


def select(reader: TableReader, request: ReadOptions) -> Selection:
    """Choose columns as the user asks, or else by their names, or else by what their first rows hold."""
    headers = reader.headers

    @cache
    def first_cells(place: int) -> list[Any]:
        header = headers[place] if headers else UNNAMED
        chunks = reader.chunks(lambda name: name == header, 0, FIRST_ROWS)
        return [cell for chunk in chunks for column in chunk.columns.columns[:1] for cell in cells_of(column)]

    if not headers and not request.columns:
        return _select_unnamed(reader, holds_lists(first_cells(0)))
    places = needed_columns(headers, request.columns)
    if request.columns and "length" in places and holds_lists(first_cells(places["length"])):
        places = {"input_ids": places["length"]}
    if places:
        # A `labels` column that holds no lists names each sample's class, and says nothing about its tokens.
        read = {
            role: headers[place]
            for role, place in places.items()
            if role not in TOKEN_COLUMNS or holds_lists(first_cells(place))
        }
        return Selection(read, follows_keys=reader.has_records and not request.columns)
    if not request.columns:
        places = _only_column(headers, first_cells)
    if not places:
        raise no_known_column(headers, request.columns)
    read = {role: headers[place] for role, place in places.items()}
    role, header = next(iter(read.items()))
    kind = "counts" if role == "length" else "lists"
    return Selection(read, [f"`{header[:60]}` is the only column of {kind}, so it is read as {role}."])


def _select_unnamed(reader: TableReader, has_lists: bool) -> Selection:
    """Read the one column of a table without headers, such as a list or an array."""
    read = {"input_ids" if has_lists else "length": UNNAMED}
    if not (array_type := reader.types.get(UNNAMED)):
        return Selection(read)
    if not has_lists:
        return Selection(read, ["The array's numbers are read as lengths."])
    size = array_type.list_size
    return Selection(
        read, [f"The array's rows are read as ids, so every sample has {size:,} tokens, any padding included."]
    )


def _only_column(headers: Sequence[str], first_cells: Callable[[int], Sequence[Any]]) -> dict[str, int]:
    """With no known header, take the only column of counts, or else the only one of lists with its masks and labels."""
    names = [column_name(header) or "" for header in headers]
    beside_ids = {name: place for place, name in enumerate(names) if name in TOKEN_COLUMNS}
    columns = {
        place: first_cells(place)
        for place, header in enumerate(headers)
        if not _NO_COUNT.fullmatch(header.strip()) and place not in beside_ids.values()
    }
    counts = [place for place, values in columns.items() if _holds_counts(values) and not _numbers_the_rows(values)]
    lists = [place for place, values in columns.items() if holds_lists(values)]
    if len(lists) == 1 and not counts:
        per_token = {role: place for role, place in beside_ids.items() if holds_lists(first_cells(place))}
        return {"input_ids": lists[0]} | per_token
    return {"length": counts[0]} if len(counts) == 1 else {}


def _holds_counts(values: Sequence[Any]) -> bool:
    """Whether a column starts with a whole number, and is mostly such. A bad value is then refused with its row."""
    numbers = [number for number in map(number_in, values) if number is not None]
    whole = [type(number) in (int, float) and number >= 0 and number % 1 == 0 for number in numbers]
    return bool(whole) and whole[0] and 2 * sum(whole) > len(whole)


def _numbers_the_rows(values: Sequence[Any]) -> bool:
    """Whether the values count up by one from 0 or 1."""
    numbers = [int(text) for value in values if (text := str(value).strip()).isdecimal() and len(text) < 20]
    return len(numbers) > 1 and numbers[0] < 2 and all(b == a + 1 for a, b in pairwise(numbers))


def no_known_column(headers: Iterable[object], wanted: Mapping[str, str] | None = None) -> SeqvizError:
    """Make the error for a table that lacks the wanted columns, or any that seqviz knows."""
    headers = list(headers)
    found = f" (found {', '.join(display_value(header) for header in headers[:8])})" if headers else ""
    if wanted:
        missing = [name for role, name in wanted.items() if not needed_columns(headers, {role: name})]
        return SeqvizError(
            f"there is no column {' or '.join(map(display_value, missing))}{found}. Choose other columns."
        )
    return SeqvizError(
        f"no column gives a length or a shape{found}. Choose one with `--columns`, name one `length` or `input_ids`, "
        f"or give shapes: {', '.join(SHAPE_COLUMNS)}."
    )
