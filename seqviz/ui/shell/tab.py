"""Joining a session to the work of its browser tab. tab.js is the browser's half."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

import streamlit as st

from seqviz.ui.state.address import UNLINKED, follow_address
from seqviz.ui.state.session import is_connected, session_id, session_state, went_back_or_forward
from seqviz.ui.state.tabs import MOST_CLOSED_TABS, Tabs
from seqviz.ui.state.workspace import Workspace, workspace

_SCRIPT = Path(__file__).with_name("tab.js").read_text(encoding="utf-8")
_TABS = Tabs(is_connected)
_GONE = (
    "This tab's uploads and edits are gone, but for what its address holds. The server was restarted, or the tab "
    f"was not among the last {MOST_CLOSED_TABS} to be closed."
)


@dataclass
class _Arrival:
    page: str  # the title of the page that the session began on
    parameters: dict[str, str]  # of the address that it began with
    secret: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    answered: bool = False  # whether the browser has said which tab it is


def join_tab(page: str) -> Workspace:
    """An address that holds its batch is drawn at once, and a reloaded tab's other work joins it a moment later.

    Args:
        page: The title of the page that is being drawn.
    """
    arrival = st.session_state.setdefault("arrival", _Arrival(page, st.query_params.to_dict()))
    space, parameters = workspace(), arrival.parameters
    in_browser = st.context.url is not None
    waits = in_browser and not arrival.answered and UNLINKED in (*parameters, *parameters.values())
    if not waits and not space.entries:
        follow_address(space, arrival.page, parameters)
    elif not waits and went_back_or_forward():
        follow_address(space, page, st.query_params.to_dict(), undoing=True)
    space.arriving = in_browser and not arrival.answered
    st.components.v2.component("seqviz_tab", js=_SCRIPT)(
        key="tab",
        data={"secret": arrival.secret, "answered": arrival.answered, "waits": waits, "work": space.holds_work},
        on_earlier_change=lambda: _answered(arrival),
    )
    if waits:
        st.stop()
    _TABS.put(arrival.secret, space, session_id())
    return space


def _answered(arrival: _Arrival) -> None:
    state = session_state()
    earlier = state["tab"]["earlier"]
    if arrival.answered or not earlier:
        return
    arrival.answered = True
    if space := _TABS.take(str(earlier.get("secret"))):
        space.jumps = max(space.jumps, workspace().jumps) + 1
        state["workspace"] = space
        follow_address(space, arrival.page, arrival.parameters)
    elif earlier.get("work"):
        workspace().say(_GONE)
