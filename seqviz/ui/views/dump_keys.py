"""How a dump was read, on Home, where the user can correct it."""

import html
from contextlib import suppress
from typing import Any

import streamlit as st

from seqviz.checks import Findings, check
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.model.config import known_fields
from seqviz.formats.dumps.fields import DumpField
from seqviz.formats.dumps.keys import UNUSED, DumpInputs, conventions, read_keys
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import script_of

_MOST_KEYS = 200
_MOST_OFFERED = 2_000


def findings_of(batch: Batch) -> Findings:
    """Check the batch, or return the findings of its last check."""
    return workspace().latest("findings", batch, lambda: check(batch))


def keys_panel(batch: Batch) -> None:
    """Draw the role that each key of a dump was given, with controls to change it. A config has no such panel."""
    inputs, space = batch.part(DumpInputs), workspace()
    if inputs is None:
        return
    with widgets.boundary():
        summary = findings_of(batch).summary()
        st.page_link(script_of("Doctor"), label=f"**{summary}.** Open the Doctor", icon=":material/stethoscope:")

    with st.container(horizontal=True, vertical_alignment="bottom"):
        names, current = list(conventions()), inputs.convention.name
        st.selectbox(
            "Read as" if inputs.model_config.convention else "Recognised as",
            names,
            names.index(current),
            lambda name: conventions()[name].title,
            help="The convention decides whether labels are already shifted, and whether true keeps or blocks.",
            **widgets.bound("convention", current, lambda name: space.override({"convention": name})),
        )
        if batch.batch_names:
            _batch_picker(list(batch.batch_names), batch.model_config.batch_name)
        if space.sources.key_roles:
            st.button("Undo corrections", on_click=lambda: space.change(key_roles={}))
    widgets.problems_of("convention", "batch-name")
    _role_picker(inputs)
    st.html(_keys_table_html(inputs))


def _batch_picker(names: list[str], chosen: str) -> None:
    st.selectbox(
        f"One of the file's {len(names):,} batches",
        names,
        names.index(chosen),
        help="The Doctor checks them all.",
        **widgets.bound("batch-name", chosen, lambda name: workspace().override({"batch_name": name})),
    )


def _roles(inputs: DumpInputs) -> dict[str, str]:
    """Return each key's role, such as `{"tokens": "input_ids"}`."""
    return {field.key: role for role, field in inputs.roles.items() if field.key in inputs.dump.fields}


def _role_picker(inputs: DumpInputs) -> None:
    left, right = st.columns(2)
    key = left.selectbox("Key", list(inputs.dump.fields)[:_MOST_OFFERED], key=f"role-key-{workspace().current}")
    if key is None:
        return
    role, widget = _roles(inputs).get(key, UNUSED), f"role-{workspace().current}-{key}"
    options = list(dict.fromkeys([*inputs.convention.roles, role, UNUSED]))
    wiring = widgets.bound(widget, role, lambda new: _give_role(inputs, key, new))
    right.selectbox("Its role", options, options.index(role), **wiring)
    widgets.problems_of(widget)


def _give_role(inputs: DumpInputs, key: str, role: str) -> None:
    """Give one key a new role, and keep every other key's.

    Left alone, the other keys would be guessed again, perhaps under another convention. So the dump is read once on
    trial, and whatever that changes is pinned to what it was.
    """
    before = _roles(inputs)
    displaced = [other for other, old_role in before.items() if old_role == role and other != key]
    keys = inputs.model_config.keys | dict.fromkeys(displaced, UNUSED) | {key: role}
    reread = read_keys(inputs.dump, inputs.model_config.model_copy(update={"keys": keys}))
    changes: dict[str, Any] = {}
    if reread.convention is not inputs.convention:
        changes["convention"] = inputs.convention.name
        reread = read_keys(inputs.dump, inputs.model_config.model_copy(update={"keys": keys, **changes}))
    after = _roles(reread)
    moved = [other for other in before | after if other not in keys and before.get(other) != after.get(other)]
    workspace().override(changes | {"keys": keys | {other: before.get(other, UNUSED) for other in moved}})
    for other in displaced:
        workspace().say(f"{key} is now read as {role}, in place of {other}, which is unused.")


def _keys_table_html(inputs: DumpInputs) -> str:
    roles, rows = _roles(inputs), []
    for field in sorted(inputs.dump.fields.values(), key=lambda field: field.key not in roles)[:_MOST_KEYS]:
        default_note = "a field of the model config" if known_fields({field.key: None}) else ""
        note = html.escape(inputs.notes.get(field.key, default_note))
        key = html.escape(field.key)
        contents = html.escape(_describe_contents(field, field.key in roles))
        role = html.escape(roles.get(field.key, UNUSED))
        rows.append(f"<tr><td>{key}<small>{contents}</small></td><td>{role}<small>{note}</small></td></tr>")
    return f'<table class="sv-keys"><tr><th>Key</th><th>Read as</th></tr>{"".join(rows)}</table>'


def _describe_contents(field: DumpField, is_read: bool) -> str:
    """Describe a field by its dtype and shape. A list that nothing reads is not converted just to be described."""
    if field.is_tensor:
        return f"{field.dtype} {list(field.raw.shape)}"
    with suppress(SeqvizError):
        if is_read and isinstance(field.raw, list | tuple) and field.lens is None:
            return f"{field.dtype} {list(field.shape)}".strip()
    return f"a list of {len(field.raw):,}" if isinstance(field.raw, list | tuple) else "one value"
