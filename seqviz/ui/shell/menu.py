"""The menu: the pages that apply to the open batch, with the rest folded away."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.registry import from_all_systems
from seqviz.ui import widgets
from seqviz.ui.resources import APP_FOLDER


@dataclass(frozen=True)
class _Entry:
    title: str
    icon: str
    applies: bool = True


def _entries(batch: Batch) -> Iterator[_Entry]:
    yield _Entry("Home", "home")
    yield _Entry("Layout", "view_timeline")
    yield _Entry("Mask", "grid_on")
    yield _Entry("Positions", "schedule")
    yield _Entry("Transcript", "chat")
    for each in from_all_systems("pages"):
        yield _Entry(each.title, each.icon, each.applies(batch.as_packed))
    yield _Entry("Compare", "compare")
    yield _Entry("Doctor", "stethoscope")
    yield _Entry("Runtime", "account_tree")
    yield _Entry("Reach", "radar")
    yield _Entry("Probe", "science")
    yield _Entry("Plan", "inventory_2")
    yield _Entry("Run", "monitoring")


def menu(batch: Batch, title: str) -> None:
    """`title` is the page in view, which is listed even where it does not apply."""
    by_title = {each.title: each for each in _entries(batch)}
    entries = [each for each in by_title.values() if (APP_FOLDER / widgets.script_of(each.title)).exists()]
    shown = [each for each in entries if each.applies or each.title == title]
    _links(shown)
    with st.expander("Pages for other batches", type="compact"):
        _links([each for each in entries if each not in shown])


def _links(entries: Sequence[_Entry]) -> None:
    with st.container(gap="xsmall"):
        for each in entries:
            st.page_link(
                widgets.script_of(each.title), label=each.title, icon=f":material/{each.icon}:", width="stretch"
            )
