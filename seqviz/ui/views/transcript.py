"""The Transcript page: a batch as text, a page at a time."""

import html

import numpy as np
import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.layout.naming import describe_token
from seqviz.core.registry import Default
from seqviz.core.run_lengths import Ints, find_run, ints
from seqviz.figures.transcripts import Transcript, markup, search
from seqviz.figures.transcripts.page import TranscriptPage
from seqviz.figures.transcripts.query import Query
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.dump_keys import findings_of
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.transcript import live_transcript

_SAMPLE = Default("transcript.sample")
_LONGEST_SEARCH = 200
_MASK_TOKENS = 48


@widgets.panel
def transcript_panel(batch: Batch) -> None:
    space = workspace()
    transcript = space.latest("transcript", batch, lambda: Transcript(batch, findings_of(batch)))
    _follow_selection(transcript)
    if not transcript.has_words:
        _no_words(transcript)
    with st.container(horizontal=True, vertical_alignment="center", gap="small"):
        matches = _search(transcript)
        _finding_picker(transcript)
        if transcript.page_count == 1:
            _summary(transcript)
        number = _paging(transcript)
    if transcript.page_count > 1:
        _summary(transcript)
    widgets.show_findings(transcript.unplaced[:3])

    def read() -> tuple[TranscriptPage, str]:
        page = transcript.read(number)
        return page, markup.page_html(page)

    page, text = space.latest("transcript-page", (transcript, number), read)
    # A piece is the tokens that are drawn as one element. `spans` is [pieces, 2]: where each starts and stops.
    spans = ints([(piece.start, piece.stop) for excerpt in page.excerpts for piece in excerpt.pieces]).reshape(-1, 2)
    current = _current_match(matches)
    looks = {
        "found": _pieces_overlapping(spans, matches),
        "current": _pieces_overlapping(spans, matches[current : current + 1]),
    }
    query = None
    if (token := space.view.query) is not None:
        query = Query(batch, batch.mask(space.view.layer), token)
        seen, leaked = query.on(page)
        looks |= {"unread": np.flatnonzero(~seen).tolist(), "leaked": np.flatnonzero(leaked).tolist()}
        looks["selected"] = _pieces_holding(transcript, spans, token)
    target, jumps = st.session_state.get("transcript-focus", (None, 0))
    focus = [] if target is None else _pieces_holding(transcript, spans, target)
    live_transcript(text, looks, (focus[0], jumps) if focus else None, _select)
    if query:
        _selection(transcript, query)


def _summary(transcript: Transcript) -> None:
    remarks = " ".join([f"{transcript.findings.summary()}.", *(transcript.remarks() if transcript.has_words else ())])
    st.html(f'<p class="svt-summary"><b>{transcript.summary()}.</b> <span>{html.escape(remarks)}</span></p>')


def _no_words(transcript: Transcript) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        widgets.nothing_here(
            "For words, add a tokenizer under Sources in the sidebar, or save the batch with `tokenizer=`."
            if transcript.has_ids or transcript.batch.estimated
            else "This batch has no token ids, so it has no words to read.",
            _SAMPLE.value(),
        )


def _pieces_overlapping(spans: Ints, matches: Ints) -> list[int]:
    """Return the numbers of the pieces that overlap any match. Both arguments are [N, 2], as start and stop."""
    starts, stops = np.sort(matches, axis=0).T
    # A piece overlaps a match if more matches have started before its end than have stopped by its start.
    overlaps = np.searchsorted(starts, spans[:, 1]) > np.searchsorted(stops, spans[:, 0], side="right")
    return np.flatnonzero(overlaps & (spans[:, 0] < spans[:, 1])).tolist()


def _pieces_holding(transcript: Transcript, spans: Ints, token: int) -> list[int]:
    token = transcript.pages.shown_as(token)
    return _pieces_overlapping(spans, ints([[token, token + 1]]))


def _go_to(transcript: Transcript, token: int) -> None:
    """Turn to a token's page and scroll to it."""
    workspace().choices["page"] = str(transcript.pages.page_of(token) + 1)
    _, jumps = st.session_state.get("transcript-focus", (None, 0))
    st.session_state["transcript-focus"] = token, jumps + 1


def _select(token: int) -> None:
    """Select a token as the query, or clear the selection if it is selected already."""
    space = workspace()
    space.look(query=None if token == space.view.query else min(token, space.batch.layout.length - 1), key=None)
    st.session_state["transcript-followed"] = space.revision, space.view.query, space.marked


def _follow_selection(transcript: Transcript) -> None:
    """Open at a token that was picked on another page."""
    space = workspace()
    state = space.revision, space.view.query, space.marked
    if st.session_state.get("transcript-followed") != state:
        st.session_state["transcript-followed"] = state
        st.session_state["transcript-focus"] = None, st.session_state.get("transcript-focus", (None, 0))[1]
        if space.view.query is not None:
            _go_to(transcript, space.view.query)
        elif space.marked:
            _go_to(transcript, space.marked[0])


def _matches(transcript: Transcript) -> Ints:
    space = workspace()
    text = space.choices.get("find", "")[:_LONGEST_SEARCH]
    if not text:
        return ints([]).reshape(0, 2)
    decoded = space.latest("decoded", transcript, lambda: search.decode_transcript(transcript))
    return space.latest("matches", (transcript, text), lambda: search.matches(transcript, decoded, text))


def _current_match(matches: Ints) -> int:
    return choices.stored_number("match", 0, len(matches) - 1, 0)


def _search(transcript: Transcript) -> Ints:
    """Draw the search box, and return the matches as [N, 2]: the token at which each starts and stops."""
    space = workspace()

    def step(by: int) -> None:
        with space.trying():
            matches = _matches(transcript)
            if len(matches):
                number = (_current_match(matches) + by) % len(matches)
                space.choices["match"] = str(number)
                _go_to(transcript, int(matches[number, 0]))

    def typed() -> None:
        space.choices.update(find=st.session_state["find"], match="0")
        step(0)

    st.session_state["find"] = space.choices.get("find", "")
    st.text_input(
        "Search the text",
        key="find",
        on_change=typed,
        placeholder="Search the text",
        icon=":material/search:",
        label_visibility="collapsed",
        disabled=not transcript.has_ids,
        width=220,
    )
    matches = ints([]).reshape(0, 2)
    with widgets.boundary():
        matches = _matches(transcript)
    if st.session_state["find"]:
        count = f"{len(matches):,}+" if len(matches) >= search.MOST_MATCHES else f"{len(matches):,}"
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", width="content"):
            for name, icon, by in (
                ("Previous match", "keyboard_arrow_up", -1),
                ("Next match", "keyboard_arrow_down", 1),
            ):
                st.button(f":material/{icon}:", f"step-{by}", name, step, (by,), disabled=len(matches) < 2)
            st.text(f"{_current_match(matches) + 1:,} of {count}" if len(matches) else "No match")
    return matches


def _finding_picker(transcript: Transcript) -> None:
    placed, has_several_rows = transcript.placed, len(transcript.batch.layout.row_lens) > 1
    if not placed:
        return
    key = f"transcript-finding-{workspace().revision}"

    def go() -> None:
        if (number := st.session_state[key]) is not None:
            _go_to(transcript, int(placed[number][1][0]))

    def label(number: int) -> str:
        finding = placed[number][0]
        text = f"{number + 1}. {finding.rule}"
        return f"{text}, row {finding.row:,}" if has_several_rows else text

    st.selectbox(
        "Go to a finding",
        range(len(placed)),
        None,
        label,
        key,
        on_change=go,
        placeholder=f"Go to a finding ({len(placed):,})",
        label_visibility="collapsed",
        width=250,
    )


def _paging(transcript: Transcript) -> int:
    """Draw the controls that turn pages, and return the page to show, counted from 0."""
    space, layout, count = workspace(), transcript.batch.layout, transcript.page_count
    number = choices.stored_number("page", 1, count, 1)
    if count == 1:
        return 0
    st.space("stretch")
    if len(layout.row_lens) > 1:
        unit, last = "row", len(layout.row_lens) - 1
    else:
        unit, last = "sample", layout.sample_count - 1
    key = f"transcript-{unit}-{space.revision}-{number}"

    def go() -> None:
        if (target := st.session_state[key]) is not None:
            _go_to(transcript, int(layout.row_offsets[target]) if unit == "row" else layout.sample_span(target)[0])

    if last > 0:
        label = f"Go to {unit}"
        st.number_input(
            label, 0, last, None, key=key, on_change=go, placeholder=label, label_visibility="collapsed", width=115
        )
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", width="content"):
        st.text("Page")
        choices.number("Page", "page", 1, count, 1, label_visibility="collapsed", width=125)
        st.text(f"of {count:,}")
    return number - 1


def _selection(transcript: Transcript, query: Query) -> None:
    """Say what the selected token can read, and offer to open it on the Mask page."""
    space, layout, token = workspace(), transcript.batch.layout, query.token
    row_offsets, words = layout.row_offsets, transcript.decoder.words
    row, coordinates = int(find_run(row_offsets, token)), layout.tokens(token)
    folded = transcript.decoder.folded[coordinates.segment[0]]
    name = f"({describe_token(layout, token)})" if folded else words.quoted(layout.token_ids(coordinates))
    place = f"Token {token - row_offsets[row]:,}"
    if len(layout.row_lens) > 1:
        place += f" of row {row:,}"
    layer = transcript.batch.layer(space.view.layer)
    which = f" of layer {space.view.layer}" if len(transcript.batch.layers) > 1 else ""
    basis = f"The mask{which} is {layer.basis}."
    with st.container(horizontal=True, vertical_alignment="center"):
        st.html(
            f'<p class="sv-verdict {"sv-error" if query.leaked else "sv-yes"}" style="margin:0"><b>{place}</b> '
            f"<bdi>{html.escape(name)}</bdi> {query.sentence()} <span>The rest is faded. {basis}</span></p>"
        )
        if st.button("Open on Mask", type="primary", icon=":material/grid_on:"):
            start = max(int(row_offsets[row]), token + _MASK_TOKENS // 4 - _MASK_TOKENS)
            space.jump((start, min(int(row_offsets[row + 1]), start + _MASK_TOKENS)), page="Mask")
            st.switch_page(widgets.script_of("Mask"))
        st.button("Clear", on_click=_select, args=(token,))
