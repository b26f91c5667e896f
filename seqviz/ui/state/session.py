"""The little that the app needs of Streamlit's session beyond its documented calls."""

from typing import Any

import streamlit as st
from streamlit import runtime
from streamlit.runtime.scriptrunner import get_script_run_ctx


def session_state() -> Any:
    """As `st.session_state`, where any access ends the run if a newer one waits.

    That would end a callback halfway, and Streamlit never calls it again: a value typed just before a click is lost.
    """
    run = get_script_run_ctx(suppress_warning=True)
    return run.session_state._state if run else st.session_state


def session_id() -> str:
    run = get_script_run_ctx(suppress_warning=True)
    return run.session_id if run else ""


def is_connected(session: str) -> bool:
    return runtime.exists() and bool(runtime.get_instance().is_active_session(session))


def went_back_or_forward() -> bool:
    run = get_script_run_ctx(suppress_warning=True)
    return bool(run and run.is_history_navigation)
