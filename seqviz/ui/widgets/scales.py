"""The "By segment" switch: whether a token axis is to scale, or widens short segments. It applies to every page."""

import streamlit as st

from seqviz.core.layout import Layout
from seqviz.figures.kit.scale import thin_modalities
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices

_HELP = (
    "Gives every caption, frame group, action run and sound run a readable width, with its true token count. "
    "Off, every token is as wide as every other."
)


def scale_row(*layouts: Layout) -> bool:
    """Draw the switch, and return whether it is on. It starts on if a modality would be too thin to see otherwise."""
    modalities = workspace().memo(
        ("thin", *layouts), lambda: [modality for layout in layouts for modality in thin_modalities(layout)]
    )
    too_thin = list(dict.fromkeys(modality.label for modality in modalities))
    with st.container(horizontal=True, vertical_alignment="center", width="content"):
        by_segment = choices.toggle("By segment", "by_segment", bool(too_thin), help=_HELP)
        note = "Not to scale. " if by_segment else ""
        if len(too_thin) == 1:
            note += f"By token, {too_thin[0]} is too thin to see."
        elif too_thin:
            note += f"By token, {', '.join(too_thin[:-1])} and {too_thin[-1]} are too thin to see."
        if note:
            st.caption(note, width="content")
    return by_segment
