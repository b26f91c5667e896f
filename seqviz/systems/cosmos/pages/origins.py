"""The Home panel of an imported batch: it picks rows, corrects assumptions and shows where each value came from."""

import html
from collections import Counter
from collections.abc import Sequence
from typing import Any

import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.model.presets import PRESETS
from seqviz.formats.config.editing import Edits, edit_text
from seqviz.formats.files import File
from seqviz.formats.numbers import format_numbers, read_numbers
from seqviz.systems.cosmos.importers.entries import Entries
from seqviz.systems.cosmos.importers.explaining import OriginLine, by_source, origin_lines, origin_notes
from seqviz.systems.cosmos.importers.imported import RowEdits, origin_of, with_rows, without_models
from seqviz.systems.cosmos.importers.models import ModelFile
from seqviz.systems.cosmos.importers.values import Provenance, plain
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace

_INPUTS_PER_ROW = 3
_MOST_INPUTS = 12
_MOST_LISTED_ROWS = 1_000
_STYLE = """<style>
.sv-origins { font-size: 0.85rem; overflow-wrap: anywhere; }
.sv-origins > p { margin: 0.7rem 0 0.3rem; font-size: inherit; font-weight: 600; }
.sv-origins > p:first-child { margin-top: 0; }
.sv-origins > div { display: flex; justify-content: space-between; gap: 1rem; padding: 0.15rem 0;
  border-top: 1px solid rgba(128, 134, 148, 0.25); }
.sv-origins b { flex: none; max-width: 60%; text-align: right; }
.sv-origins small { display: inline-block; opacity: 0.7; }
.sv-origins i { padding: 0 0.5rem; border-radius: 1rem; font-style: normal; background: rgba(128, 134, 148, 0.2); }
.sv-origins .sv-from-assumption { background: rgba(230, 159, 0, 0.3); }
.sv-origins .sv-from-file, .sv-origins .sv-from-edit { background: rgba(123, 104, 200, 0.28); }
</style>"""


def origins_panel(batch: Batch) -> None:
    origin = origin_of(batch)
    if origin is None:
        return
    lines = workspace().memo("origins", lambda: origin_lines(batch))
    with st.container(border=True, key="origins"):
        if origin.rows and len(origin.rows.entries) > 1:
            _row_picker(origin.rows, origin.picked)
        _assumption_inputs([line for line in lines if line.assumed])
        for note in origin_notes(batch):
            st.caption(widgets.plain(note))
        if origin.models and (origin.rows or origin.user_config):
            _close_models_button(origin.models)
        counts = ", ".join(
            f"{provenance} ({count})" for provenance, count in Counter(line.provenance for line in lines).items()
        )
        with st.expander(f"Where each value came from: {counts}", key="origins-table", on_change="rerun"):
            st.html(_STYLE + _table(lines))


def _row_picker(rows: Entries, picked: tuple[int, ...]) -> None:
    """Draw the inputs that choose which rows of the file are packed. Edits to a row survive picking another."""
    space = workspace()
    one_key = f"origin-row-{space.current}"
    several_key = f"origin-rows-{space.current}"

    def pick(numbers: object) -> None:
        if numbers is None:
            return
        row_edits = space.batch_state.get("row edits", RowEdits()).updated_from(space.batch)
        space.update(with_rows(space.batch, read_numbers(str(numbers))))
        space.batch_state["row edits"] = row_edits
        if edits := row_edits.edits_for(space.batch):
            _apply_edits(edits)

    one_column, several_column = st.columns([3, 2])
    listed = range(min(len(rows.entries), _MOST_LISTED_ROWS))
    single_row = picked[0] if len(picked) == 1 and picked[0] in listed else None
    one_column.selectbox(
        f"Pick one {rows.noun}",
        listed,
        single_row,
        lambda number: f"{number} · {rows.entries[number].label[:80]}",
        placeholder=f"{len(picked):,} of {len(rows.entries):,} are packed",
        **widgets.bound(one_key, single_row, pick),
    )
    several_column.text_input(
        "Or pack together",
        format_numbers(picked),
        help=f"Numbers and ranges such as 0-3, 7, from 0 to {len(rows.entries) - 1}.",
        **widgets.bound(several_key, format_numbers(picked), pick),
    )
    widgets.problems_of(one_key, several_key)


def _apply_edits(edits: Edits) -> None:
    """Apply edits to the config's text, which is the batch's only source. An edit that does not pack is refused."""
    space = workspace()
    if file := space.config_file():
        space.rewrite(File.of_text(file.name, edit_text(file.source, edits)))


def _close_models_button(models: Sequence[ModelFile]) -> None:
    """Draw the button that repacks the batch without its model files."""

    def close() -> None:
        with workspace().trying():
            workspace().update(without_models(workspace().batch))

    names = widgets.plain(", ".join(model.name for model in models))
    st.button(f"Pack without {names}", on_click=close, type="tertiary", icon=":material/close:")


def _assumption_inputs(lines: list[OriginLine]) -> None:
    if not lines:
        return
    widgets.heading("Assumed", "the files do not say; correct what you know")
    for first in range(0, min(len(lines), _MOST_INPUTS), _INPUTS_PER_ROW):
        for column, line in zip(st.columns(_INPUTS_PER_ROW, vertical_alignment="bottom"), lines[first:], strict=False):
            with column:
                _assumption_input(line)
        widgets.problems_of(*map(_widget_key, lines[first : first + _INPUTS_PER_ROW]))
    if len(lines) > _MOST_INPUTS:
        st.caption("Pick fewer rows to correct the other assumptions here, or edit the config below.")


def _widget_key(line: OriginLine) -> str:
    return f"origin-{workspace().current}-{'-'.join(map(str, line.paths[0]))}"


def _assumption_input(line: OriginLine) -> None:
    """Draw the input that suits the type of an assumed value."""
    space = workspace()
    value = line.values[0]
    key = _widget_key(line)

    def on_edit(new: Any) -> None:
        _apply_edits(dict.fromkeys(line.paths, plain(new)))

    title = f"{line.title} tokens" if line.is_caption else line.title
    label = widgets.plain(title.capitalize())
    reason = widgets.plain(
        f"Your edit; it {line.detail}." if line.provenance is Provenance.EDIT else f"Assumed: {line.detail}."
    )
    # While the editor holds a draft that does not pack yet, the inputs are disabled so that they cannot overwrite it.
    widget_options: dict[str, Any] = widgets.bound(key, value, on_edit) | {
        "help": reason,
        "disabled": bool(space.draft),
    }
    presets = [name for name, preset in PRESETS.items() if preset["layout"] == "cosmos"]
    if line.paths[0] == ("preset",) and value in presets:
        st.selectbox(label, presets, presets.index(value), **widget_options)
    elif isinstance(value, bool):
        st.toggle(label, value, **widget_options)
    elif isinstance(value, int | float) and line.is_rate:
        st.number_input(label, value=float(value), step=1.0, format="%g", **widget_options)
    elif isinstance(value, int):
        st.number_input(label, value=value, step=16 if line.is_side else 1, **widget_options)
    else:
        st.text_input(
            label, line.shown, key=f"{key}-{space.revision}", help="Change this in the config below.", disabled=True
        )


def _table(lines: list[OriginLine]) -> str:
    """Render the lines as HTML, grouped by their source."""
    rows = []
    for (provenance, source), group in by_source(lines).items():
        rows.append(f'<p><i class="sv-from-{provenance.name.lower()}">{provenance}</i> {html.escape(source)}</p>')
        for line in group:
            title, detail, value = map(html.escape, (line.title, line.detail.replace("`", ""), line.shown))
            rows.append(f"<div><span>{title}&ensp;<small>{detail}</small></span><b>{value}</b></div>")
    return f'<div class="sv-origins">{"".join(rows)}</div>'
