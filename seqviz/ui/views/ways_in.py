"""Home's list of the main things that seqviz does, each with a sample to try."""

from dataclasses import dataclass

import streamlit as st

from seqviz.ui.gallery import samples
from seqviz.ui.state.workspace import workspace


@dataclass(frozen=True)
class _WayIn:
    task: str
    needs: str  # what users give to do this with their own data
    button: str
    page: str
    sample: str | None = None  # Plan and Run have samples of their own


_WAYS_IN = (
    _WayIn("See a batch", "from a config", "Try a chat", "Transcript", "chat-fine-tuning"),
    _WayIn("Compare modes", "or write one", "Try a rule", "Compare", "rule-chunk-causal"),
    _WayIn("Find faults", "in a saved batch", "Try a leak", "Doctor", "faults/cross-document-leak"),
    _WayIn("Measure a model", "by tracing it", "Try a trace", "Mask", "trace-hybrid-leak"),
    _WayIn("Plan packing", "from sample lengths", "Try a dataset", "Plan"),
    _WayIn("Check training", "from a saved scan", "Try a run", "Run"),
)


def ways_in() -> None:
    with st.container(key="ways-in", gap="xxsmall", border=True):
        for way in _WAYS_IN:
            # A sample is missing where its system is not installed.
            if way.sample is None or way.sample in samples():
                with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
                    st.html(f'<p class="sv-way"><b>{way.task}</b> <span>{way.needs}</span></p>')
                    st.button(way.button, on_click=_follow, args=(way,), width=110)


def _follow(way: _WayIn) -> None:
    space = workspace()
    if way.sample:
        space.open_sample(way.sample)
    space.next_page = way.page
