"""The batches that a tab has open, each with all that the user has done to it."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.formats.files import File
from seqviz.ui.state.sources import Sources, derive
from seqviz.ui.state.tokenizer_files import TokenizerFiles
from seqviz.ui.state.views import Views

MOST_WITH_WORK = 64
MOST_WITHOUT_WORK = 12
_IDS = count(1)


@dataclass(frozen=True)
class Draft:
    """A config's text that does not pack yet, with the reasons, and the sounds and tokenizer given for it."""

    file: File
    problems: tuple[str, ...]
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    tokenizer_files: TokenizerFiles = field(default_factory=TokenizerFiles)


@dataclass(eq=False)
class Entry:
    """One open batch. Its `id` stays through every edit, whatever the batch is then called."""

    sources: Sources
    batch: Batch  # always `derive(sources)`
    identity: Hashable  # of the files that it was first opened from, so that opening them again finds it
    uploaded: bool = False
    edited: bool = False
    draft: Draft | None = None
    undone: Sources | None = None  # as they were before the browser's Back undid an edit
    views: Views = field(default_factory=Views)
    marked: tuple[int, ...] = ()  # tokens that a finding points at
    choices: dict[str, str] = field(default_factory=dict)  # the settings of all the pages, by name
    choices_used: dict[str, set[str]] = field(default_factory=dict)  # the names that each page uses, by its title
    partners: dict[str, int] = field(default_factory=dict)  # the ids of the entries that it is compared with, by role
    state: dict[str, Any] = field(default_factory=dict)  # what pages keep for it that no address can hold
    id: int = field(default_factory=lambda: next(_IDS))

    @property
    def changed(self) -> bool:
        return self.edited or self.draft is not None

    @property
    def holds_work(self) -> bool:
        """False for a sample or a plan's pack as it was opened, which one click brings back."""
        return self.uploaded or self.changed or bool(self.state)

    def derive_from(self, sources: Sources) -> None:
        """Replace the sources, and with them the batch. If they raise a `SeqvizError`, nothing changes."""
        batch = derive(sources)
        self.views = self.views.after_change(self.batch, batch)
        self.sources, self.batch, self.marked = sources, batch, ()

    def copy(self) -> "Entry":
        return replace(
            self,
            views=self.views.copy(),
            choices=dict(self.choices),
            choices_used={page: set(names) for page, names in self.choices_used.items()},
            partners=dict(self.partners),
            state=dict(self.state),
        )


@dataclass
class Entries:
    """The open batches, oldest first. No two have one name, and none that holds work is dropped unasked."""

    by_id: dict[int, Entry] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Entry]:
        return iter(list(self.by_id.values()))

    def __len__(self) -> int:
        return len(self.by_id)

    def with_free_name(self, sources: Sources, entry_id: int) -> Sources:
        """If an entry other than this one has the batch's name, add a number to it: "a.yaml" gives "a.yaml (2)"."""
        taken = {entry.batch.name for entry in self if entry.id != entry_id}
        wanted = sources.opened.name
        name, number = wanted, 1
        while name in taken:
            number += 1
            name = f"{wanted} ({number})"
        return sources if name == wanted else replace(sources, opened=replace(sources.opened, name=name))

    def add(self, entry: Entry, in_use: set[int]) -> None:
        """Add an entry. To make room, close one that holds no work and whose id is not among those `in_use`."""
        if entry.holds_work and sum(other.holds_work for other in self) >= MOST_WITH_WORK:
            raise SeqvizError(
                f"{entry.batch.name}: this tab already holds {MOST_WITH_WORK} of your batches. Close one in the "
                "sidebar, or use another tab."
            )
        spare = [other for other in self if not other.holds_work and other.id not in in_use]
        # Another pack of a plan, or another switch, is likely to have the name of the one before it.
        to_close = [other for other in spare if other.batch.name == entry.batch.name]
        if not to_close:
            to_close = spare[: max(0, len(spare) + 1 - MOST_WITHOUT_WORK)]
        for other in to_close:
            del self.by_id[other.id]
        renamed = self.with_free_name(entry.sources, entry.id)
        if renamed is not entry.sources:
            entry.derive_from(renamed)
        self.by_id[entry.id] = entry
