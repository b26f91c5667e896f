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
_BYTES_A_TOKEN = 64


@dataclass
class _Tab:
    space: Workspace
    session: str
    closed_at: float | None = None
    replaced: bool = False  # by the session that a reload began

    @property
    def is_wanted(self) -> bool:
        return self.space.holds_work and not self.replaced

    @property
    def size(self) -> int:
        tokens = sum(entry.batch.layout.length for entry in self.space.entries)
        return self.space.uploaded_bytes + _BYTES_A_TOKEN * tokens


@dataclass
class Tabs:
    """An open tab's work is never dropped. Of closed tabs, the latest are kept."""

    is_connected: Callable[[str], bool]
    clock: Callable[[], float] = time.monotonic
    _tabs: dict[str, _Tab] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def put(self, secret: str, space: Workspace, session: str) -> None:
        with self._lock:
            self._tabs[secret] = _Tab(space, session)
            self._drop_oldest()

    def take(self, secret: str) -> Workspace | None:
        """A copy, since a duplicated tab brings the secret of one that is still open."""
        with self._lock:
            tab = self._tabs.get(secret)
            if tab and not self.is_connected(tab.session):
                # It stays a little longer, in case of another reload before the browser has the new secret.
                tab.replaced, tab.closed_at = True, self.clock()
                tab.space.forget_results()
            return tab.space.copy() if tab else None

    def _drop_oldest(self) -> None:
        now = self.clock()
        for tab in self._tabs.values():
            if self.is_connected(tab.session):
                tab.closed_at = None
            elif tab.closed_at is None:
                tab.closed_at = now
                tab.space.forget_results()
        closed = sorted(((t.closed_at, s) for s, t in self._tabs.items() if t.closed_at is not None), reverse=True)
        count = size = 0
        for closed_at, secret in closed:
            tab = self._tabs[secret]
            if tab.is_wanted:
                count, size = count + 1, size + tab.size
            is_spare = not tab.is_wanted or count > MOST_CLOSED_TABS or size > MOST_CLOSED_BYTES
            if is_spare and now - closed_at > GRACE_SECONDS:
                del self._tabs[secret]
