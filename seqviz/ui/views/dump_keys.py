"""How a dump was read, on Home, where the user can correct it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pandas as pd
import streamlit as st

from seqviz.batch import Batch
from seqviz.batch.facts import stated
from seqviz.checks import Findings, check
from seqviz.errors import SeqvizError
from seqviz.inputs.dumps.fields import Field
from seqviz.inputs.dumps.keys import UNUSED, Inputs, conventions
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import script_of

_MOST_KEYS = 200


def findings_of(batch: Batch) -> Findings:
    return workspace().latest("findings", batch, lambda: check(batch))


def add_context(batch: Batch, changes: Mapping[str, Any]) -> None:
    space = workspace()
    with space.trying():
        space.update(batch.with_context(changes))


def _batch_picker(batch: Batch, names: list[str]) -> None:
    key = f"batch-name-{workspace().revision}"
    st.selectbox(
        f"One of the file's {len(names):,} batches",
        names,
        names.index(batch.facts.batch_name),
        key=key,
        on_change=lambda: add_context(batch, {"batch_name": st.session_state[key]}),
        help="The Doctor checks them all.",
    )


def keys_panel(batch: Batch) -> None:
    inputs, space = batch.part(Inputs), workspace()
    if inputs is None:
        return
    with widgets.boundary():
        summary = findings_of(batch).summary()
        st.page_link(script_of("Doctor"), label=f"**{summary}.** Open the Doctor", icon=":material/stethoscope:")

    convention, table = f"convention-{space.revision}", f"roles-{space.revision}"
    st.session_state[convention] = inputs.convention.name
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.selectbox(
            "Read as" if inputs.facts.convention else "Recognised as",
            list(conventions()),
            format_func=lambda name: conventions()[name].title,
            key=convention,
            on_change=lambda: add_context(batch, {"convention": st.session_state[convention]}),
            help="The convention decides whether labels are already shifted, and whether true keeps or blocks.",
        )
        if batch.batch_names:
            _batch_picker(batch, list(batch.batch_names))
        if batch.corrections:
            st.button("Undo corrections", on_click=lambda: space.update(batch.corrected({})))

    rows = _key_rows(inputs)

    def reassigned() -> None:
        edits = st.session_state[table]["edited_rows"]
        roles = {rows[int(number)]["key"]: edit["read as"] or UNUSED for number, edit in edits.items()}
        add_context(batch, {"keys": inputs.facts.keys | roles})

    st.data_editor(
        pd.DataFrame(rows),
        hide_index=True,
        row_height=30,
        height=min(370, 38 + 30 * len(rows)),
        disabled=["key", "holds", "how"],
        column_config={"read as": st.column_config.SelectboxColumn(options=[*inputs.convention.roles, UNUSED])},
        key=table,
        on_change=reassigned,
    )
    st.caption("Double-click under “read as” to give a key another role. The Doctor has a form for other facts.")


def _key_rows(inputs: Inputs) -> list[dict[str, str]]:
    roles = {field.key: role for role, field in inputs.roles.items()}
    fields = sorted(inputs.dump.fields.values(), key=lambda field: field.key not in roles)[:_MOST_KEYS]
    return [
        {
            "key": field.key,
            "holds": _holds(field, field.key in roles),
            "read as": roles.get(field.key, UNUSED),
            "how": inputs.notes.get(field.key, "a fact of the context" if stated({field.key: None}) else ""),
        }
        for field in fields
    ]


def _holds(field: Field, is_read: bool) -> str:
    """The dtype and shape. A list that nothing reads is not converted just to be described."""
    if field.is_tensor:
        return f"{field.dtype} {list(field.raw.shape)}"
    with suppress(SeqvizError):
        if is_read and isinstance(field.raw, list | tuple) and field.lens is None:
            return f"{field.dtype} {list(field.values.shape)}".strip()
    return f"a list of {len(field.raw):,}" if isinstance(field.raw, list | tuple) else "one value"
