"""Compare's view of two batches as text."""

import streamlit as st

from seqviz.checks import check
from seqviz.core.batch import Batch
from seqviz.figures.transcripts import Transcript, markup
from seqviz.figures.transcripts.sides import SAMPLES_AT_ONCE, have_words, sides_html
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices


def words_instead(a: Batch, b: Batch) -> bool:
    """Where both sides have words, they are offered before the masks. Returns whether they were drawn."""
    if not have_words(a, b):
        return False
    count = max(a.layout.sample_count, b.layout.sample_count)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if choices.tabs("above", ("Words", "Masks")) != "Words":
            return False
        samples = choices.window("From sample", "words-from", count, SAMPLES_AT_ONCE)
    both = workspace().latest("words", (a, b), lambda: [Transcript(each, check(each)) for each in (a, b)])
    st.html(markup.STYLE + sides_html(both[0], both[1], samples))
    return True
