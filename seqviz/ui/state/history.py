"""The sources that a tab's addresses have stood for, so that Back and Forward can return to them."""

import secrets
from collections.abc import Hashable
from dataclasses import dataclass, field

from seqviz.ui.state.entries import Entries, Entry
from seqviz.ui.state.sources import Sources

MOST_STEPS = 50
MOST_TOKENS = 4_000_000


@dataclass(frozen=True)
class HistoryEntry:
    """An open batch, and the sources that it had when an address was written."""

    entry: Entry
    sources: Sources
    label: str  # stands in the address for what no link can hold. It means nothing to another tab


@dataclass
class History:
    steps: dict[Hashable, HistoryEntry] = field(default_factory=dict)  # by the part of the address that names the batch

    def step_of(self, entry: Entry) -> HistoryEntry:
        """Describe an entry as it is now. The same sources always get the same label."""
        for step in self.steps.values():
            if step.entry.id == entry.id and step.sources == entry.sources:
                return HistoryEntry(entry, entry.sources, step.label)
        return HistoryEntry(entry, entry.sources, secrets.token_hex(4))

    def record(self, key: Hashable, step: HistoryEntry, entries: Entries) -> None:
        """Remember what an address stands for. Past the limits, forget the oldest steps that are no longer open."""
        self.steps.pop(key, None)
        self.steps[key] = step
        open_sources = {id(entry.sources) for entry in entries}
        step_count = token_count = 0
        for earlier_key, earlier in reversed(list(self.steps.items())):
            if id(earlier.sources) not in open_sources:
                step_count += 1
                token_count += earlier.sources.opened.layout.length
                if step_count > MOST_STEPS or token_count > MOST_TOKENS:
                    del self.steps[earlier_key]
