"""How a dump was read, on Home, where the user can correct it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pandas as pd
import streamlit as st

from seqviz.checks import Findings, check
from seqviz.errors import SeqvizError
from seqviz.inputs.dumps import DumpBatch
from seqviz.inputs.dumps.facts import stated
from seqviz.inputs.dumps.fields import Field
from seqviz.inputs.dumps.keys import ROLES, TITLES, UNUSED, Reading
from seqviz.packers.batch import Batch
from seqviz.ui import widgets
from seqviz.ui.shell import script_of
from seqviz.ui.workspace import workspace

_MOST_KEYS = 200


def findings_of(batch: Batch) -> Findings:
    context = {} if isinstance(batch, DumpBatch) else added_context(batch)
    return workspace().latest("findings", repr(context), lambda: check(batch, context))


def added_context(batch: Batch) -> Mapping[str, Any]:
    """What the user has told the app of the open batch."""
    if isinstance(batch, DumpBatch):
        return batch.corrections
    name, context = st.session_state.get("config-context", ("", {}))
    return context if name == batch.name else {}


def add_context(batch: Batch, changes: Mapping[str, Any]) -> None:
    """A dump is read again, since facts such as the pad's id change its layout."""
    space, context = workspace(), {**added_context(batch), **changes}
    with space.trying():
        if isinstance(batch, DumpBatch):
            space.update(batch.corrected(context))
        else:
            check(batch, context)
            st.session_state["config-context"] = (batch.name, context)
            space.select(space.current)


def reading_panel(batch: Batch) -> None:
    if not isinstance(batch, DumpBatch):
        return
    reading, space = batch.reading, workspace()
    with widgets.boundary():
        summary = findings_of(batch).summary()
        st.page_link(script_of("Doctor"), label=f"**{summary}.** Open the Doctor", icon=":material/stethoscope:")

    convention, table = f"convention-{space.revision}", f"roles-{space.revision}"
    st.session_state[convention] = reading.convention
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.selectbox(
            "Read as" if reading.facts.convention else "Recognised as",
            list(TITLES),
            format_func=TITLES.__getitem__,
            key=convention,
            on_change=lambda: add_context(batch, {"convention": st.session_state[convention]}),
            help="The convention decides whether labels are already shifted, and whether true keeps or blocks.",
        )
        if batch.corrections:
            st.button("Undo corrections", on_click=lambda: space.update(batch.corrected({})))

    rows = _key_rows(reading)

    def reassigned() -> None:
        edits = st.session_state[table]["edited_rows"]
        roles = {rows[int(number)]["key"]: edit["read as"] or UNUSED for number, edit in edits.items()}
        add_context(batch, {"keys": reading.facts.keys | roles})

    st.data_editor(
        pd.DataFrame(rows),
        hide_index=True,
        row_height=30,
        height=min(370, 38 + 30 * len(rows)),
        disabled=["key", "holds", "how"],
        column_config={"read as": st.column_config.SelectboxColumn(options=[*ROLES[reading.convention], UNUSED])},
        key=table,
        on_change=reassigned,
    )
    st.caption("Double-click under “read as” to give a key another role. The Doctor has a form for other facts.")


def _key_rows(reading: Reading) -> list[dict[str, str]]:
    roles = {field.key: role for role, field in reading.roles.items()}
    fields = sorted(reading.dump.fields.values(), key=lambda field: field.key not in roles)[:_MOST_KEYS]
    return [
        {
            "key": field.key,
            "holds": _holds(field, field.key in roles),
            "read as": roles.get(field.key, UNUSED),
            "how": reading.notes.get(field.key, "a fact of the context" if stated({field.key: None}) else ""),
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
