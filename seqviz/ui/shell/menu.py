"""The menu: pages grouped by the user's question. Those that do not apply to the open batch are folded away."""

from collections.abc import Sequence
from dataclasses import dataclass

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.registry import from_all_systems
from seqviz.ui import widgets
from seqviz.ui.resources import APP_FOLDER


@dataclass(frozen=True)
class _MenuItem:
    title: str  # the page's name, which is also its address
    about: str  # a few words that stand beside the title, and say what the page shows
    applies: bool = True


def _groups(batch: Batch) -> dict[str, list[_MenuItem]]:
    """Return the pages under each heading of the menu."""
    of_systems = {
        page.title: _MenuItem(page.title, page.about, page.applies(batch.as_packed))
        for page in from_all_systems("pages")
    }
    return {
        "": [_MenuItem("Home", "open or edit a batch")],
        "What is in this batch?": [
            _MenuItem("Layout", "tokens and loss"),
            _MenuItem("Mask", "who sees whom"),
            _MenuItem("Positions", "ids and clocks"),
            _MenuItem("Transcript", "as text"),
            *of_systems.values(),
            _MenuItem("Runtime", "split over ranks"),
        ],
        "Is anything wrong?": [
            _MenuItem("Doctor", "faults and fixes"),
            _MenuItem("Compare", "modes or batches"),
            _MenuItem("Reach", "leaks across layers"),
            _MenuItem("Probe", "attention weights"),
        ],
        "A whole dataset or run": [
            _MenuItem("Plan", "how to pack a dataset"),
            _MenuItem("Run", "faults over training"),
        ],
    }


def menu(batch: Batch, title: str) -> None:
    """Draw the links to the pages. `title` is the page in view, which is listed even where it does not apply."""
    folded: list[_MenuItem] = []
    with st.container(gap=None, key="menu"):
        for question, items in _groups(batch).items():
            installed = [item for item in items if (APP_FOLDER / widgets.script_of(item.title)).exists()]
            shown = [item for item in installed if item.applies or item.title == title]
            folded += [item for item in installed if item not in shown]
            if question:
                st.html(f'<h2 class="sv-group">{question}</h2>')
            _draw_links(shown)
    with st.expander("Pages for other batches", type="compact"), st.container(gap=None, key="menu-others"):
        _draw_links(folded)


def _draw_links(items: Sequence[_MenuItem]) -> None:
    for item in items:
        st.page_link(widgets.script_of(item.title), label=f"**{item.title}** {item.about}", width="stretch")
