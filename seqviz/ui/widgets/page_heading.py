"""A page's heading: its title, the open batch, and how its mask and positions are known."""

from html import escape

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.layout.naming import pluralize
from seqviz.figures.basis import why_positions_are_assumed
from seqviz.ui.state.workspace import workspace

_BASIS_TOOLTIPS = {
    "specified": "Computed from the config.",
    "given": "Read from the dump.",
    "measured": "Recorded from the model.",
    "assumed": "Inferred, since nothing states it.",
}
_HOW_TO_MEASURE = (
    "To measure it, give the Doctor the model's config.json, or open a file of seqviz.trace(model, batch)."
)


def heading(title: str, how_to_read: str, batch: Batch, layer: int) -> None:
    """Draw the title, the batch's name and size, and a chip each for how its mask and positions are known."""
    layout = batch.layout
    size = pluralize(layout.length, "token") + (" (estimated)" if batch.estimated else "")
    bases = {"mask": batch.basis(layer), "positions": batch.position_basis}
    chips = "".join(
        f'<span class="sv-{basis}" title="{_BASIS_TOOLTIPS[basis]}">{name} <b>{basis}</b></span>'
        for name, basis in bases.items()
    )
    subject = _subject_html(batch.name, f"{size} · {pluralize(layout.sample_count, 'sample')}")
    st.html(
        f'<header class="sv-header"><h1>{escape(title)}</h1>{subject}'
        f'<div class="sv-basis">{chips}</div><p>{escape(how_to_read)}</p>{_assumptions_html(batch, layer)}</header>'
    )


class DataHeading:
    """The heading of a page that shows its own data, such as a dataset, and not the open batch.

    The page learns its data's name only as it is drawn. Until then the last name stands, so that nothing flickers.
    """

    def __init__(self, title: str, how_to_read: str) -> None:
        self._title, self._how_to_read, self._slot = title, how_to_read, st.empty()
        self._last_names: dict[str, tuple[str, str]] = workspace().page_state("headings", dict)
        self.name(*self._last_names.get(title, ("", "")))

    def name(self, name: str, size: str) -> None:
        """Show the data's name, and its size in words. With an empty name, the heading names nothing."""
        self._last_names[self._title] = name, size
        subject = _subject_html(name, size) if name else ""
        self._slot.html(
            f'<header class="sv-header"><h1>{escape(self._title)}</h1>{subject}'
            f"<p>{escape(self._how_to_read)}</p></header>"
        )


def _subject_html(name: str, size: str) -> str:
    return f'<div class="sv-batch"><b>{escape(name)}</b><span>{escape(size)}</span></div>'


def _assumptions_html(batch: Batch, layer: int) -> str:
    """Return the HTML of a warning about an assumed mask or assumed positions, or "" if neither is assumed."""
    parts = []
    if batch.basis(layer) == "assumed":
        assumption = batch.layer(layer).assumption.replace("`", "").rstrip(".")
        parts.append(f"<b>Assumed mask:</b> {escape(assumption or 'the dump does not state it')}.")
    if batch.position_basis == "assumed":
        parts.append(f"<b>Assumed positions:</b> {escape(why_positions_are_assumed(batch))}.")
    if parts and not (batch.traits.streams or batch.layer(layer).undecided):
        parts.append(escape(_HOW_TO_MEASURE))
    return f'<p class="sv-assumption">{" ".join(parts)}</p>' if parts else ""
