"""The menu: the pages that apply to the open batch, with the rest folded away."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.registry import from_all_systems
from seqviz.ui import widgets
from seqviz.ui.resources import APP_FOLDER


@dataclass(frozen=True)
class _MenuItem:
    title: str
    icon: str
    applies: bool = True


def _menu_items(batch: Batch) -> Iterator[_MenuItem]:
    yield _MenuItem("Home", "home")
    yield _MenuItem("Layout", "view_timeline")
    yield _MenuItem("Mask", "grid_on")
    yield _MenuItem("Positions", "schedule")
    yield _MenuItem("Transcript", "chat")
    for system_page in from_all_systems("pages"):
        yield _MenuItem(system_page.title, system_page.icon, system_page.applies(batch.as_packed))
    yield _MenuItem("Compare", "compare")
    yield _MenuItem("Doctor", "stethoscope")
    yield _MenuItem("Runtime", "account_tree")
    yield _MenuItem("Reach", "radar")
    yield _MenuItem("Probe", "science")
    yield _MenuItem("Plan", "inventory_2")
    yield _MenuItem("Run", "monitoring")


def menu(batch: Batch, title: str) -> None:
    """Draw the links to the pages. `title` is the page in view, which is listed even where it does not apply."""
    by_title = {item.title: item for item in _menu_items(batch)}
    items = [item for item in by_title.values() if (APP_FOLDER / widgets.script_of(item.title)).exists()]
    shown = [item for item in items if item.applies or item.title == title]
    _draw_links(shown)
    with st.expander("Pages for other batches", type="compact"):
        _draw_links([item for item in items if item not in shown])


def _draw_links(items: Sequence[_MenuItem]) -> None:
    with st.container(gap="xsmall"):
        for item in items:
            st.page_link(
                widgets.script_of(item.title), label=item.title, icon=f":material/{item.icon}:", width="stretch"
            )
