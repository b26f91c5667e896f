"""A form over the config's text. Every change is written into the text, which stays the one source."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, cast, get_args, get_origin

import streamlit as st

from seqviz.config.editing import REMOVE, Edits, edited
from seqviz.config.fields import Section
from seqviz.config.presets import PRESETS
from seqviz.config.yaml_reader import Path, read_yaml
from seqviz.errors import SeqvizError
from seqviz.inputs.configs import config_of
from seqviz.inputs.files import File
from seqviz.registry import Packer, packers, resolved
from seqviz.ui.state.workspace import workspace

_PREFIX = re.compile("^(unified_3d_mrope|enable|include)_")


@dataclass(frozen=True)
class Form:
    file: File

    def apply(self, edits: Edits) -> None:
        """A change that breaks the schema is turned down, since the form could not show it."""
        space = workspace()
        space.revision += 1
        with space.trying():
            text = File.of_text(self.file.name, edited(self.file.source, edits))
            config_of(text.source.data)
            space.edit(text.text())

    def wire(self, path: Path, edits: Callable[[Any], Edits] | None = None) -> dict[str, Any]:
        """A widget's key and callback. By default its value is written at `path`."""
        key = f"form-{workspace().revision}-{'-'.join(map(str, path))}"

        def changed() -> None:
            value = st.session_state[key]
            with workspace().trying():
                self.apply(edits(value) if edits else {path: _tidy(value)})

        return {"key": key, "on_change": changed}

    def field(self, section: Section, path: Path, name: str) -> None:
        """The widget that suits the field's type."""
        value, annotation = getattr(section, name), type(section).model_fields[name].annotation
        kinds = [annotation] if get_origin(annotation) in (None, Literal, tuple) else get_args(annotation)
        label, path = _PREFIX.sub("", name).replace("_", " ").capitalize(), (*path, name)
        if isinstance(value, bool):
            mrope = (
                {("options", "position_embedding_type"): "unified_3d_mrope"} if name == "video_temporal_causal" else {}
            )
            st.toggle(label, value, **self.wire(path, lambda on: {path: on} | (mrope if on else {})))
        elif get_origin(kinds[0]) is Literal:
            choices = [*get_args(kinds[0]), *[None] * (len(kinds) > 1)]
            st.selectbox(label, choices, choices.index(value), lambda each: each or "automatic", **self.wire(path))
        elif type(value) is int and annotation is int:
            st.number_input(label, value=value, step=1, **self.wire(path))
        else:
            st.text_input(label, _typed(value), **self.wire(path, lambda text: {path: _read(text, section, name)}))

    def fields(self, section: Section, path: Path, names: list[str] | None = None) -> None:
        chosen = sorted(names or type(section).model_fields, key=lambda name: isinstance(getattr(section, name), bool))
        for first in range(0, len(chosen), 2):
            for column, name in zip(st.columns(2, vertical_alignment="bottom"), chosen[first:], strict=False):
                with column:
                    self.field(section, path, name)


def _tidy(value: Any) -> Any:
    return REMOVE if value is None else int(value) if isinstance(value, float) and value.is_integer() else value


def _typed(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_typed, value))
    return "" if value is None else str(_tidy(value))


def _read(text: str, section: Section, name: str) -> Any:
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
    with st.container(height=470, border=False):
        name, preset = st.columns(2)
        name.text_input("Name", spec.name, **form.wire(("name",)))
        presets = [None, *PRESETS]
        preset.selectbox("Preset", presets, presets.index(spec.preset), lambda p: p or "none", **form.wire(("preset",)))
        if getattr(spec, "samples", None) and isinstance(file.source.data.get("samples"), list):
            _samples(form, spec.samples, packers()[config.layout])
        for title, keys in (
            ("options", None),
            ("attention", ["implementation", "cp_world_size", "pad_for_cuda_graphs"]),
        ):
            if hasattr(spec, title):
                with st.expander(title.capitalize(), key=f"form-{title}", on_change="rerun"):
                    form.fields(getattr(spec, title), (title,), keys)


def _samples(form: Form, samples: tuple[Section, ...], packer: Packer) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        last = len(samples) - 1
        st.session_state["form-sample"] = min(st.session_state.get("form-sample", 0), last)
        number = int(st.number_input(f"Sample (0–{last})", 0, last, key="form-sample"))
        path, raw = ("samples", number), form.file.source.data["samples"][number]
        st.button("Add a copy", on_click=form.apply, args=({("samples", last + 1): raw},))
        st.button("Remove", on_click=form.apply, args=({path: REMOVE},), disabled=not last)
    if draw := resolved(packer.sample_form):
        draw(form, samples[number], path)
    else:
        st.caption("Edit this layout's samples in the config's text.")
