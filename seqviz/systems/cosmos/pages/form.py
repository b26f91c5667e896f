"""Home's form for one sample of a `cosmos` or `splits` config."""

import re
from collections.abc import Callable
from typing import Any

import streamlit as st

from seqviz.config.editing import REMOVE, Edits
from seqviz.config.text import Text
from seqviz.config.yaml_reader import Path
from seqviz.systems.cosmos.schema import SampleSpec as CosmosSample
from seqviz.systems.cosmos.splits import SampleSpec as SplitsSample
from seqviz.ui.views.form import Form

_NEW_STREAMS = {
    "vision": {"pixels": [17, 256, 256], "fps": 24},
    "action": {"steps": 16, "fps": 24},
    "sound": {"frames": 25, "fps": 25},
}


def cosmos_sample(form: Form, sample: CosmosSample, path: Path) -> None:
    text = (*path, "text")
    st.text_input(
        "Caption, or a number of tokens",
        _caption(sample.text),
        **form.wire(text, lambda typed: {text: int(typed) if re.fullmatch(r"\s*\d{1,9}\s*", typed) else typed}),
    )
    form.fields(sample, path, ["timestep", "repeat"])
    for name, new in _NEW_STREAMS.items():
        stream, own = getattr(sample, name), (*path, name)
        st.toggle(f"**{name.capitalize()}**", stream is not None, **form.wire(own, _either(own, new)))
        if stream is not None:
            skipped = ("context", "latent" if getattr(stream, "pixels", None) else "pixels")
            form.fields(stream, own, [key for key in type(stream).model_fields if key not in skipped])
    if sample.vision:
        context, raw = (*path, "vision", "context"), form.file.source.data["samples"][path[1]]["vision"]
        items = list(raw.get("context") or [])
        copy = {key: raw[key] for key in ("pixels", "latent") if raw.get(key)}
        st.number_input(
            "Context items (new ones copy the target's size)",
            0,
            max(16, len(items)),
            len(items),
            **form.wire(context, lambda count: {context: (items + [copy] * count)[:count]}),
        )


def _either(path: Path, value: Any) -> Callable[[bool], Edits]:
    return lambda on: {path: value if on else REMOVE}


def _caption(text: Text) -> str:
    return text.caption or str(len(text.token_ids(None)))


def splits_sample(form: Form, sample: SplitsSample, path: Path) -> None:
    for number, split in enumerate(sample.splits[:50]):
        own = (*path, "splits", number)
        *columns, last = st.columns([3, 3, 3, 1], vertical_alignment="bottom")
        for column, name in zip(columns, ("name", "mode", "length"), strict=True):
            with column:
                form.field(split, own, name)
        last.button(":material/delete:", key=f"remove-split-{number}", on_click=form.apply, args=({own: REMOVE},))
    new = {(*path, "splits", len(sample.splits)): {"length": 4, "mode": "full"}}
    st.button("Add a split", on_click=form.apply, args=(new,))
    form.fields(sample, path, ["repeat"])
