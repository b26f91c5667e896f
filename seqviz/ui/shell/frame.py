"""`page`, the context manager inside which every page script draws."""

import html
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.registry import from_all_systems, resolve
from seqviz.ui import widgets
from seqviz.ui.shell import sidebar
from seqviz.ui.shell.menu import menu
from seqviz.ui.shell.sources_panel import sources_panel
from seqviz.ui.shell.tab import join_tab
from seqviz.ui.state.address import write_address
from seqviz.ui.state.messages import TOP
from seqviz.ui.state.sources import out_of_date_sentence
from seqviz.ui.state.workspace import Workspace
from seqviz.ui.widgets.page_heading import DataHeading, heading

_STYLE = f"<style>{Path(__file__).with_name('style.css').read_text(encoding='utf-8')}</style>"


@contextmanager
def page(title: str, how_to_read: str) -> Iterator[Batch]:
    """Draw the sidebar, heading and messages of a page, and yield the open batch.

    A `SeqvizError` inside the `with` block is shown as a message. Afterwards, the browser's address is updated.

    Args:
        title: The page's name in the menu.
        how_to_read: A sentence or two for under the title.
    """
    space = _begin_page(title)
    heading(title, how_to_read, space.batch, space.view.layer)
    with _body(space, title):
        yield space.batch


@contextmanager
def data_page(title: str, how_to_read: str) -> Iterator[DataHeading]:
    """Like `page`, for a page about a whole dataset or run. It yields the heading, in which the page names its data."""
    space = _begin_page(title)
    data_heading = DataHeading(title, how_to_read)
    with _body(space, title):
        yield data_heading


def _begin_page(title: str) -> Workspace:
    """Join the tab's work, and draw the sidebar."""
    icon = Path(__file__).with_name("icon.svg")
    st.set_page_config(f"{title} · seqviz", str(icon), layout="wide", initial_sidebar_state=240)
    st.html(_STYLE)
    space = join_tab(title)
    _follow_page_change(space, title)
    space.needs_full_run = False
    with st.sidebar:
        st.html('<div class="sv-brand">seqviz<span>see what the model will see</span></div>')
        if not space.arriving:
            # First, so that the panel has the height of the window to open into.
            sources_panel(space)
            menu(space.batch, title)
            sidebar.open_batches(space)
            sidebar.share(space)
    return space


@contextmanager
def _body(space: Workspace, title: str) -> Iterator[None]:
    """Draw the messages above what the `with` block draws, and then update the address."""
    problems, notices = space.messages.of(TOP), list(space.messages.notices)
    # The container is always there, so that a message does not shift and remount what follows it.
    with st.container(gap="xsmall"):
        widgets.show_problems(problems)
        _draw_notices(space, notices, title)
    with widgets.boundary():
        yield
    write_address(space)
    space.followed = False
    if not space.arriving:
        space.messages.seen(problems, notices)


def system_page(title: str) -> None:
    """Draw a page that a system has registered, or say why it does not apply to the open batch."""
    registered = next((candidate for candidate in from_all_systems("pages") if candidate.title == title), None)
    with page(title, registered.hint if registered else "") as batch:
        if registered is None:
            st.info("The system that draws this page is not installed.", icon=":material/info:")
        elif registered.applies(batch.as_packed):
            resolve(registered.draw)(batch.as_packed)
        else:
            widgets.nothing_here(registered.otherwise, registered.sample)
            if registered.instead:
                resolve(registered.instead)()


def _follow_page_change(space: Workspace, title: str) -> None:
    """Switch to the page that a callback asked for, if any. Otherwise record that `title` is now in view."""
    wanted, space.next_page = space.next_page, ""
    if wanted and wanted != title:
        space.messages.move_to_top()
        st.switch_page(widgets.script_of(wanted))
    if space.page != title:
        space.page = title
        space.messages.leave()


def _draw_notices(space: Workspace, notices: list[str], title: str) -> None:
    if space.draft and title != "Home":
        notices = [*notices, f"{space.draft.file.name} does not pack as it stands. Home's editor has it, and says why."]
    if changed := space.sources.changed_since_measuring():
        notices = [*notices, out_of_date_sentence(changed).replace("`", "")]
    if notices:
        st.html("".join(f'<p class="sv-notice" role="status">{html.escape(notice)}</p>' for notice in notices))
    if undone := space.entry.undone:
        label = "Redo the edits that Back undid"
        st.button(label, on_click=space.use_sources, args=(undone,), type="tertiary", icon=":material/redo:")
