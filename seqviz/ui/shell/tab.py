"""Keeping a browser tab's work across a reload. tab.js is the browser's half.

Streamlit starts a new session at every reload. So each session has a secret, under which the server keeps its
workspace, and which the tab stores. After a reload, the tab sends the earlier secret, and gets that workspace back.
"""

import secrets
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl

import streamlit as st

from seqviz.ui.state.address import BATCH_PARAMETERS, UNLINKED, follow_address
from seqviz.ui.state.session import is_connected, session_id, session_state, went_back_or_forward
from seqviz.ui.state.tabs import MOST_CLOSED_TABS, Tabs
from seqviz.ui.state.workspace import Workspace, workspace

_SCRIPT = Path(__file__).with_name("tab.js").read_text(encoding="utf-8")
_TABS = Tabs(is_connected)
_WORK_IS_GONE = (
    "This tab's uploads and edits are gone, but for what its address holds. The server was restarted, or the tab "
    f"was not among the last {MOST_CLOSED_TABS} to be closed."
)


@dataclass
class _Arrival:
    """How a session began. It lasts as long as the session."""

    page: str  # the title of the page that the session began on
    parameters: dict[str, str]  # of the address that it began with
    secret: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    answered: bool = False  # whether the browser has said which tab it is


def join_tab(page: str) -> Workspace:
    """Return this tab's workspace, and ask the browser whether the tab had one before a reload.

    An address that holds its batch is drawn at once, and the tab's earlier work joins it a moment later. An address
    that refers to an upload has nothing to draw yet, so the script stops here until the browser has answered.

    Args:
        page: The title of the page that is being drawn.
    """
    arrival = st.session_state.setdefault("arrival", _Arrival(page, st.query_params.to_dict()))
    space, parameters = workspace(), arrival.parameters
    in_browser = st.context.url is not None
    must_wait = in_browser and not arrival.answered and UNLINKED in (*parameters, *parameters.values())
    if not must_wait and not space.entries:
        follow_address(space, arrival.page, parameters)
    elif not must_wait and went_back_or_forward() and space.revision == space.addressed_revision:
        # Streamlit may join Back and a later action, such as an upload, into one run. The later action then stands.
        follow_address(space, page, st.query_params.to_dict(), undoing=True)
    space.arriving = in_browser and not arrival.answered
    st.components.v2.component("seqviz_tab", js=_SCRIPT)(
        key="tab",
        data={"secret": arrival.secret, "answered": arrival.answered, "waits": must_wait, "work": space.holds_work},
        on_earlier_change=lambda: _restore_earlier_work(arrival),
    )
    if must_wait:
        st.stop()
    _TABS.put(arrival.secret, space, session_id())
    return space


def _restore_earlier_work(arrival: _Arrival) -> None:
    """Take back the workspace that the browser's stored secret names, or tell the user that it is gone."""
    state = session_state()
    earlier = state["tab"]["earlier"]
    if arrival.answered or not earlier:
        return
    arrival.answered = True
    if space := _TABS.take(str(earlier.get("secret"))):
        space.jumps = max(space.jumps, workspace().jumps) + 1
        state["workspace"] = space
        follow_address(space, arrival.page, arrival.parameters)
        return
    # After a restart, a click on the menu begins a session with an empty address. The browser knows what it held.
    last_address = dict(parse_qsl(str(earlier.get("address") or "").removeprefix("?")))
    if last_address and "v" not in arrival.parameters:
        parameters = {name: value for name, value in last_address.items() if name in ("v", *BATCH_PARAMETERS)}
        space = state["workspace"] = Workspace(jumps=workspace().jumps + 1)
        follow_address(space, arrival.page, parameters)
    if earlier.get("work"):
        workspace().say(_WORK_IS_GONE)
