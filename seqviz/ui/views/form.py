"""A form over the config's text. Every change is written into the text, which stays the one source."""

import dataclasses
import re
from collections.abc import Callable
from functools import reduce
from operator import getitem
from typing import Any, Literal, cast, get_args, get_origin

import streamlit as st

from seqviz.core.errors import SeqvizError
from seqviz.core.model.presets import PRESETS
from seqviz.core.registry import Packer, packers, resolve
from seqviz.core.validation.fields import StrictModel
from seqviz.core.validation.paths import Path
from seqviz.formats.config.editing import REMOVE, Edits, edit_text
from seqviz.formats.config.yaml_reader import read_yaml
from seqviz.formats.configs import config_of
from seqviz.formats.files import File
from seqviz.ui import widgets
from seqviz.ui.state.session import session_state
from seqviz.ui.state.workspace import workspace

_PREFIX_TO_HIDE = re.compile("^(unified_3d_mrope|enable|include)_")
_AUTOMATIC, _NONE, _MROPE = "automatic", "none", "unified_3d_mrope"
# The fields under `attention` that fit a widget. A layout may have any of them, or none.
_ATTENTION_FIELDS = ("implementation", "attention_scope", "query_block_size", "cp_world_size", "pad_for_cuda_graphs")


@dataclasses.dataclass(frozen=True)
class Form:
    """Draws widgets that edit a config file. A system's `sample_form` gets one, to draw a sample's fields with.

    A `path` says where a value is in the config, such as `("samples", 0, "text")`.
    """

    file: File
    keys: list[str] = dataclasses.field(default_factory=list)  # of the widgets whose problems have no place yet

    def data(self) -> Any:
        """Return the config's data as it is now. An earlier callback of the same run may have edited the text."""
        return (workspace().editor_file() or self.file).source.data

    def apply(self, edits: Edits) -> None:
        """Write edits into the text. Edits that break the schema raise an error, since the form could not show them."""
        space = workspace()
        source = (space.editor_file() or self.file).source
        text = File.of_text(source.name, edit_text(source, edits))
        if config_of(text.source.data).spec != config_of(source.data).spec:
            space.edit(text.text())

    def wire(self, path: Path, value: Any, edits: Callable[[Any], Edits] | None = None) -> dict[str, Any]:
        """Return the key and callback of a widget that shows `value`.

        By default a new value is written at `path`. Pass `edits` to turn it into other edits.
        """
        key = self._key(path)
        self.keys.append(key)
        return widgets.bound(key, value, lambda new: self.apply(edits(new) if edits else {path: _value_to_write(new)}))

    def button(
        self, label: str, path: Path, edits: Callable[[], Edits], then: Callable[[], None] | None = None, **look: Any
    ) -> None:
        """Draw a button that applies `edits()` and, if that succeeds, calls `then`."""
        key = self._key((label, *path))
        self.keys.append(key)

        def clicked() -> None:
            with workspace().trying(key):
                self.apply(edits())
                if then:
                    then()

        st.button(label, key=key, on_click=clicked, **look)

    def remove_button(self, path: Path) -> None:
        """Draw a button that removes the entry of a list at `path`."""
        self.button("Remove", path, lambda: {path: REMOVE}, type="tertiary")

    def section_toggle(self, label: str, path: Path, is_on: bool, first_value: Any) -> None:
        """Draw a toggle that removes the section at `path`, and puts it back as it was, or else as `first_value`."""
        removed = workspace().batch_state.setdefault("removed sections", {})

        def edits(on: bool) -> Edits:
            if on:
                return {path: removed.get(path, first_value)}
            removed[path] = reduce(getitem, path, self.data())
            return {path: REMOVE}

        st.toggle(label, is_on, **self.wire(path, is_on, edits))

    def problems(self) -> None:
        """Show the errors of the widgets that were drawn since the last call."""
        widgets.problems_of(*self.keys)
        self.keys.clear()

    def _key(self, path: Path) -> str:
        space = workspace()
        return f"form-{space.fixing or space.current}-{'-'.join(map(str, path))}"

    def field(self, section: StrictModel, path: Path, name: str, label: str = "") -> None:
        """Draw the widget that suits the type of the field `name`, in the section at `path`.

        Without a `label`, one is made from the name.
        """
        value, annotation = getattr(section, name), type(section).model_fields[name].annotation
        # The members of a union such as `Literal["a", "b"] | None`, or else the one type.
        types = [annotation] if get_origin(annotation) in (None, Literal, tuple) else get_args(annotation)
        label = label or _PREFIX_TO_HIDE.sub("", name).replace("_", " ").capitalize()
        path = (*path, name)
        if isinstance(value, bool):
            st.toggle(
                label, value, **self.wire(path, value, lambda on: {path: on, **_edits_needed_by(name, on, section)})
            )
        elif get_origin(types[0]) is Literal:
            choices = list(get_args(types[0]))
            if len(types) > 1:
                choices.append(_AUTOMATIC)
            chosen = _AUTOMATIC if value is None else value
            if chosen not in choices:
                choices.append(chosen)  # a word from a later release of the system
            wiring = self.wire(path, chosen, lambda new: {path: REMOVE if new == _AUTOMATIC else new})
            st.selectbox(label, choices, choices.index(chosen), **wiring)
        elif type(value) is int and annotation is int:
            st.number_input(label, value=value, step=1, **self.wire(path, value))
        else:
            typed = _format_value(value)
            st.text_input(
                label, typed, **self.wire(path, typed, lambda text: {path: _parse_value(text, section, name)})
            )

    def fields(self, section: StrictModel, path: Path, names: list[str] | None = None) -> None:
        """Draw these fields of a section, or all of them, in two columns. The toggles come last."""
        chosen = sorted(names or type(section).model_fields, key=lambda name: isinstance(getattr(section, name), bool))
        self.problems()
        for first in range(0, len(chosen), 2):
            for column, name in zip(st.columns(2, vertical_alignment="bottom"), chosen[first:], strict=False):
                with column:
                    self.field(section, path, name)
            self.problems()


def _edits_needed_by(name: str, on: bool, section: StrictModel) -> Edits:
    """Return the other edits that a toggle needs. Supertokens are refused without mRoPE, so they turn it on."""
    if name == "video_temporal_causal" and on and getattr(section, "position_embedding_type", _MROPE) != _MROPE:
        return {("options", "position_embedding_type"): _MROPE}
    return {}


def _value_to_write(value: Any) -> Any:
    """Return what to write for a widget's value: None removes the key, and 24.0 is written as 24."""
    if value is None:
        return REMOVE
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _format_value(value: Any) -> str:
    """Format a value for a text box: `(4, None)` gives "4, null"."""
    if isinstance(value, tuple):
        return ", ".join(_format_value(element) or "null" for element in value)
    return "" if value is None else str(_value_to_write(value))


def _parse_value(text: str, section: StrictModel, name: str) -> Any:
    """Parse what the user typed into a box: a value, or a list separated by commas."""
    if not text.strip():
        # An empty box restores the default, except that an emptied token budget means "no limit".
        if name == "max_num_tokens" and getattr(section, name) is not None:
            return None
        return REMOVE
    if type(section).model_fields[name].annotation is str:
        return text
    values = read_yaml(f"[{text.strip().strip('[]')}]")
    is_list = isinstance(type(section).model_fields[name].default, tuple) and values != ["all"]
    return values if is_list or len(values) != 1 else values[0]


def config_form(file: File) -> None:
    """Draw the Form tab of Home's editor."""
    try:
        config = config_of(file.source.data)
    except SeqvizError:
        st.caption("The form follows the text. Fix the text first, or discard the changes.")
        return
    form, spec = Form(file), cast(Any, config.spec)
    with st.container(height=400, border=False):
        name, preset = st.columns(2)
        name.text_input("Name", spec.name, **form.wire(("name",), spec.name))
        presets, chosen = [_NONE, *PRESETS], spec.preset or _NONE
        wiring = form.wire(("preset",), chosen, lambda new: {("preset",): REMOVE if new == _NONE else new})
        preset.selectbox("Preset", presets, presets.index(chosen), **wiring)
        form.problems()
        with st.container():
            if getattr(spec, "samples", None) and isinstance(file.source.data.get("samples"), list):
                _samples(form, spec.samples, packers()[config.layout])
        if hasattr(spec, "options"):
            with st.expander("Options", key="form-options", on_change="rerun"):
                form.fields(spec.options, ("options",))
        with st.expander("Attention", key="form-attention", on_change="rerun"):
            form.field(spec.attention, ("attention",), "rule", "Mask rule, such as k.index <= q.index")
            form.problems()
            if names := [name for name in _ATTENTION_FIELDS if hasattr(spec.attention, name)]:
                form.fields(spec.attention, ("attention",), names)


def _samples(form: Form, samples: tuple[StrictModel, ...], packer: Packer) -> None:
    """Draw the fields of one chosen sample, with buttons to copy or remove it."""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        last = len(samples) - 1
        st.session_state["form-sample"] = min(st.session_state.get("form-sample", 0), last)
        number = int(st.number_input(f"Sample (0–{last})", 0, last, key="form-sample"))
        path = ("samples", number)

        def copied() -> Edits:
            written = form.data()["samples"]
            return {("samples", len(written)): written[number]}

        def show_copy() -> None:
            session_state()["form-sample"] = last + 1

        def forget_removed_sections() -> None:
            # They are kept by their sample's number, which may now mean another sample.
            workspace().batch_state.get("removed sections", {}).clear()

        form.button("Add a copy", path, copied, show_copy)
        form.button("Remove", path, lambda: {path: REMOVE}, forget_removed_sections, disabled=not last)
    form.problems()
    if draw := resolve(packer.sample_form):
        draw(form, samples[number], path)
        form.problems()
    else:
        st.caption("Edit this layout's samples in the config's text.")
