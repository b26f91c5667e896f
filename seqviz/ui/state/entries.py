"""The batches that a tab has open, each with all that the user has done to it."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.formats.files import File
from seqviz.formats.links import View

MOST_WITH_WORK = 64
MOST_WITHOUT_WORK = 12
_IDS = count(1)


@dataclass(frozen=True)
class Draft:
    """Text that does not pack yet."""

    file: File
    problems: tuple[str, ...]


@dataclass(eq=False)
class Entry:
    """One open batch. Its `id` stays through every edit, whatever the batch is then called."""

    batch: Batch
    source: Hashable  # what it was opened from, so that opening that again finds it
    uploaded: bool = False
    edited: bool = False
    draft: Draft | None = None
    undone: Batch | None = None  # as it was before the browser's Back undid an edit
    view: View = field(default_factory=View)
    marked: tuple[int, ...] = ()  # tokens that a finding points at
    choices: dict[str, str] = field(default_factory=dict)  # the settings of all the pages, by name
    choices_used: dict[str, set[str]] = field(default_factory=dict)  # the names that each page uses, by its title
    partners: dict[str, int] = field(default_factory=dict)  # the ids of the entries that it is set against, by role
    state: dict[str, Any] = field(default_factory=dict)  # what pages keep for it that no address can hold
    id: int = field(default_factory=lambda: next(_IDS))

    @property
    def changed(self) -> bool:
        return self.edited or self.draft is not None

    @property
    def holds_work(self) -> bool:
        """False for a sample or a plan's pack as it was opened, which one click brings back."""
        return self.uploaded or self.changed or bool(self.state)

    def copy(self) -> "Entry":
        return replace(
            self,
            choices=dict(self.choices),
            choices_used={page: set(names) for page, names in self.choices_used.items()},
            partners=dict(self.partners),
            state=dict(self.state),
        )


@dataclass
class Entries:
    """Oldest first. No two have one name, and none that holds work is dropped unasked."""

    by_id: dict[int, Entry] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Entry]:
        return iter(list(self.by_id.values()))

    def __len__(self) -> int:
        return len(self.by_id)

    def named(self, batch: Batch, own_id: int = 0) -> Batch:
        """With a number after its name, if another entry has that name."""
        taken = {entry.batch.name for entry in self if entry.id != own_id}
        if batch.name not in taken:
            return batch
        return replace(batch, name=next(name for n in count(2) if (name := f"{batch.name} ({n})") not in taken))

    def add(self, entry: Entry, in_use: set[int]) -> None:
        if entry.holds_work and sum(each.holds_work for each in self) >= MOST_WITH_WORK:
            raise SeqvizError(
                f"{entry.batch.name}: this tab already holds {MOST_WITH_WORK} of your batches. Close one in the "
                "sidebar, or use another tab."
            )
        spare = [each for each in self if not each.holds_work and each.id not in in_use]
        # Another pack of a plan, or another switch, is likely to have the name of the one before it.
        namesakes = [each for each in spare if each.batch.name == entry.batch.name]
        for each in namesakes or spare[: max(0, len(spare) + 1 - MOST_WITHOUT_WORK)]:
            del self.by_id[each.id]
        entry.batch = self.named(entry.batch, entry.id)
        self.by_id[entry.id] = entry
