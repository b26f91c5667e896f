"""The server's store of every tab's workspace, by a secret that only that tab's sessionStorage holds."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from seqviz.ui.state.workspace import Workspace

MOST_CLOSED_TABS = 8
MOST_CLOSED_BYTES = 1024**3
# A tab that is being reloaded looks closed.
GRACE_SECONDS = 60
_BYTES_PER_TOKEN = 64


@dataclass
class _Tab:
    space: Workspace
    session: str
    closed_at: float | None = None
    replaced: bool = False  # whether a reload has handed its work to a new session

    @property
    def is_wanted(self) -> bool:
        return self.space.holds_work and not self.replaced

    @property
    def size(self) -> int:
        """Roughly how many bytes its work takes."""
        tokens = sum(entry.batch.layout.length for entry in self.space.entries)
        return self.space.uploaded_bytes + _BYTES_PER_TOKEN * tokens


@dataclass
class Tabs:
    """An open tab's work is never dropped. Of closed tabs, the latest are kept."""

    is_connected: Callable[[str], bool]
    clock: Callable[[], float] = time.monotonic
    _tabs: dict[str, _Tab] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def put(self, secret: str, space: Workspace, session: str) -> None:
        """Keep a session's workspace under its secret."""
        with self._lock:
            self._tabs[secret] = _Tab(space, session)
            self._drop_oldest()

    def take(self, secret: str) -> Workspace | None:
        """Return the work kept under a secret. It is a copy, since a duplicated tab has an open tab's secret."""
        with self._lock:
            tab = self._tabs.get(secret)
            if tab and not self.is_connected(tab.session):
                # It stays a little longer, in case of another reload before the browser has the new secret.
                tab.replaced, tab.closed_at = True, self.clock()
                tab.space.forget_results()
            return tab.space.copy() if tab else None

    def _drop_oldest(self) -> None:
        """Note which tabs have closed, and drop those that hold no work or lie past the limits."""
        now = self.clock()
        for tab in self._tabs.values():
            if self.is_connected(tab.session):
                tab.closed_at = None
            elif tab.closed_at is None:
                tab.closed_at = now
                tab.space.forget_results()
        closed = [(tab.closed_at, secret) for secret, tab in self._tabs.items() if tab.closed_at is not None]
        count = size = 0
        for closed_at, secret in sorted(closed, reverse=True):
            tab = self._tabs[secret]
            if tab.is_wanted:
                count, size = count + 1, size + tab.size
            is_spare = not tab.is_wanted or count > MOST_CLOSED_TABS or size > MOST_CLOSED_BYTES
            if is_spare and now - closed_at > GRACE_SECONDS:
                del self._tabs[secret]
