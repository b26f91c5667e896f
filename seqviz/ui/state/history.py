"""The forms of its batches that a tab's addresses have named, so that Back and Forward can return to them."""

import secrets
from collections.abc import Hashable
from dataclasses import dataclass, field

from seqviz.core.batch import Batch
from seqviz.ui.state.entries import Entries, Entry

MOST_STEPS = 50
MOST_TOKENS = 4_000_000


@dataclass(frozen=True)
class HistoryEntry:
    entry: Entry
    batch: Batch


@dataclass
class History:
    steps: dict[Hashable, HistoryEntry] = field(default_factory=dict)  # by the part of the address that names the batch

    def label(self, batch: Batch) -> str:
        """What an address says for a batch that it cannot hold. It means nothing to another tab."""
        known = (key for key, step in self.steps.items() if step.batch is batch and isinstance(key, str))
        return next(known, None) or secrets.token_hex(4)

    def record(self, key: Hashable, entry: Entry, entries: Entries) -> None:
        self.steps.pop(key, None)
        self.steps[key] = HistoryEntry(entry, entry.batch)
        open_now = {id(each.batch) for each in entries}
        steps = tokens = 0
        for earlier, step in reversed(list(self.steps.items())):
            if id(step.batch) not in open_now:
                steps, tokens = steps + 1, tokens + step.batch.layout.length
                if steps > MOST_STEPS or tokens > MOST_TOKENS:
                    del self.steps[earlier]
