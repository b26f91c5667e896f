"""The little that the app needs of Streamlit's session beyond its documented calls."""

from typing import Any

import streamlit as st
from streamlit import runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx


def session_state() -> Any:
    """Return the session's state, for use in a widget's callback.

    Any access to `st.session_state` ends the run if a newer one is waiting. That would end a callback halfway, and
    Streamlit never calls it again, so a value that was typed just before a click would be lost.
    """
    run = get_script_run_ctx(suppress_warning=True)
    return run.session_state._state if run else st.session_state


def session_id() -> str:
    run = get_script_run_ctx(suppress_warning=True)
    return run.session_id if run else ""


def is_connected(session: str) -> bool:
    return runtime.exists() and bool(runtime.get_instance().is_active_session(session))


def went_back_or_forward() -> bool:
    """Whether this run was started by the browser's Back or Forward button."""
    run = get_script_run_ctx(suppress_warning=True)
    return bool(run and run.is_history_navigation)
