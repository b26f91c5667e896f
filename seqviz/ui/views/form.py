"""A form over the config's text. Every change is written into the text, which stays the one source."""

import dataclasses
import re
from collections.abc import Callable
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
from seqviz.ui.state.workspace import workspace

_PREFIX = re.compile("^(unified_3d_mrope|enable|include)_")
_AUTOMATIC, _NONE, _MROPE = "automatic", "none", "unified_3d_mrope"


@dataclasses.dataclass(frozen=True)
class Form:
    """Callbacks read the text when they run: one that is typed and one that is clicked may come in one run."""

    file: File
    keys: list[str] = dataclasses.field(default_factory=list)  # of the widgets whose problems have no place yet

    def data(self) -> Any:
        return (workspace().editor_file() or self.file).source.data

    def apply(self, edits: Edits) -> None:
        """A change that breaks the schema is turned down, since the form could not show it."""
        space = workspace()
        source = (space.editor_file() or self.file).source
        text = File.of_text(source.name, edit_text(source, edits))
        if config_of(text.source.data).spec != config_of(source.data).spec:
            space.edit(text.text())

    def wire(self, path: Path, value: Any, edits: Callable[[Any], Edits] | None = None) -> dict[str, Any]:
        """The key and callback of a widget that shows `value`. By default a new one is written at `path`."""
        self.keys.append(key := self._key(path))
        return widgets.bound(key, value, lambda new: self.apply(edits(new) if edits else {path: _tidy(new)}))

    def button(self, label: str, path: Path, edits: Callable[[], Edits], **look: Any) -> None:
        self.keys.append(key := self._key((label, *path)))

        def clicked() -> None:
            with workspace().trying(key):
                self.apply(edits())

        st.button(label, key=key, on_click=clicked, **look)

    def problems(self) -> None:
        """Those of the widgets that were drawn since the last call."""
        widgets.problems_of(*self.keys)
        self.keys.clear()

    def _key(self, path: Path) -> str:
        space = workspace()
        return f"form-{space.fixing or space.current}-{'-'.join(map(str, path))}"

    def field(self, section: StrictModel, path: Path, name: str) -> None:
        """The widget that suits the field's type."""
        value, annotation = getattr(section, name), type(section).model_fields[name].annotation
        kinds = [annotation] if get_origin(annotation) in (None, Literal, tuple) else get_args(annotation)
        label, path = _PREFIX.sub("", name).replace("_", " ").capitalize(), (*path, name)
        if isinstance(value, bool):
            st.toggle(label, value, **self.wire(path, value, lambda on: {path: on, **_needed_by(name, on, section)}))
        elif get_origin(kinds[0]) is Literal:
            choices = [*get_args(kinds[0]), *[_AUTOMATIC] * (len(kinds) > 1)]
            chosen = _AUTOMATIC if value is None else value
            wiring = self.wire(path, chosen, lambda new: {path: REMOVE if new == _AUTOMATIC else new})
            st.selectbox(label, choices, choices.index(chosen), **wiring)
        elif type(value) is int and annotation is int:
            st.number_input(label, value=value, step=1, **self.wire(path, value))
        else:
            typed = _typed(value)
            st.text_input(label, typed, **self.wire(path, typed, lambda text: {path: _read(text, section, name)}))

    def fields(self, section: StrictModel, path: Path, names: list[str] | None = None) -> None:
        chosen = sorted(names or type(section).model_fields, key=lambda name: isinstance(getattr(section, name), bool))
        self.problems()
        for first in range(0, len(chosen), 2):
            for column, name in zip(st.columns(2, vertical_alignment="bottom"), chosen[first:], strict=False):
                with column:
                    self.field(section, path, name)
            self.problems()


def _needed_by(name: str, on: bool, section: StrictModel) -> Edits:
    """Supertokens are refused without mRoPE."""
    lacks = name == "video_temporal_causal" and on and getattr(section, "position_embedding_type", _MROPE) != _MROPE
    return {("options", "position_embedding_type"): _MROPE} if lacks else {}


def _tidy(value: Any) -> Any:
    return REMOVE if value is None else int(value) if isinstance(value, float) and value.is_integer() else value


def _typed(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(_typed(each) or "null" for each in value)
    return "" if value is None else str(_tidy(value))


def _read(text: str, section: StrictModel, name: str) -> Any:
    """What the user typed into a box: a value, or a list separated by commas."""
    if not text.strip():
        return None if getattr(section, name) is not None and name == "max_num_tokens" else REMOVE
    if type(section).model_fields[name].annotation is str:
        return text
    values = read_yaml(f"[{text.strip().strip('[]')}]")
    listed = isinstance(type(section).model_fields[name].default, tuple) and values != ["all"]
    return values if listed or len(values) != 1 else values[0]


def config_form(file: File) -> None:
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
        for title, keys in (
            ("options", None),
            (
                "attention",
                ["implementation", "attention_scope", "query_block_size", "cp_world_size", "pad_for_cuda_graphs"],
            ),
        ):
            if hasattr(spec, title):
                with st.expander(title.capitalize(), key=f"form-{title}", on_change="rerun"):
                    form.fields(getattr(spec, title), (title,), keys)


def _samples(form: Form, samples: tuple[StrictModel, ...], packer: Packer) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        last = len(samples) - 1
        st.session_state["form-sample"] = min(st.session_state.get("form-sample", 0), last)
        number = int(st.number_input(f"Sample (0–{last})", 0, last, key="form-sample"))
        path = ("samples", number)

        def copied() -> Edits:
            written = form.data()["samples"]
            return {("samples", len(written)): written[number]}

        form.button("Add a copy", path, copied)
        form.button("Remove", path, lambda: {path: REMOVE}, disabled=not last)
    form.problems()
    if draw := resolve(packer.sample_form):
        draw(form, samples[number], path)
        form.problems()
    else:
        st.caption("Edit this layout's samples in the config's text.")
