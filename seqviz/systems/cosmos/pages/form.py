"""Home's form for one sample of a `cosmos` or `splits` config."""

from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from seqviz.core.validation.paths import Path
from seqviz.formats.config.editing import REMOVE, Edits
from seqviz.systems.cosmos.importers.values import value_at
from seqviz.systems.cosmos.schema import SampleSpec as CosmosSample
from seqviz.systems.cosmos.splits import SampleSpec as SplitsSample
from seqviz.ui.views.form import Form
from seqviz.ui.views.text_field import text_field

_NEW_STREAMS = {
    "vision": {"pixels": [17, 256, 256], "fps": 24},
    "lidar": {"latent": [7, 4, 32], "fps": 10},
    "action": {"steps": 16, "fps": 24},
    "sound": {"frames": 25, "fps": 25},
}


def cosmos_sample(form: Form, sample: CosmosSample, path: Path) -> None:
    text_field(form, sample.text, (*path, "text"), "Caption, or a number of tokens")
    form.fields(sample, path, ["timestep", "repeat"])
    for name, new in _NEW_STREAMS.items():
        stream, own = getattr(sample, name), (*path, name)
        title = "LiDAR" if name == "lidar" else name.capitalize()
        st.toggle(f"**{title}**", stream is not None, **form.wire(own, stream is not None, _either(own, new)))
        with st.container():
            form.problems()
            if stream is not None:
                skipped = ("context", "latent" if getattr(stream, "pixels", None) else "pixels")
                form.fields(stream, own, [key for key in type(stream).model_fields if key not in skipped])
            if hasattr(stream, "context"):
                _context_items(form, own, len(stream.context), "LiDAR controls" if name == "lidar" else "Context items")


def _context_items(form: Form, path: Path, shown: int, title: str) -> None:
    def resized(count: int) -> Edits:
        """The lists that have an entry for each item keep in step."""
        raw = value_at(form.data(), path)
        items = list(raw.get("context") or [])
        copy = {key: raw[key] for key in ("pixels", "latent", "temporal_positions") if raw.get(key)}
        edits: dict[Path, Any] = {(*path, "context"): (items + [copy] * count)[:count]}
        if weights := raw.get("control_weights"):
            edits[*path, "control_weights"] = (weights + [1] * count)[:count]
        if groups := raw.get("temporal_position_groups"):
            edits[*path, "temporal_position_groups"] = (groups[:-1] + [None] * count)[:count] + groups[-1:]
        return edits

    label = f"{title} (new ones copy the target's size)"
    st.number_input(label, 0, max(16, shown), shown, **form.wire((*path, "context"), shown, resized))
    form.problems()


def _either(path: Path, value: Any) -> Callable[[bool], Edits]:
    return lambda on: {path: value if on else REMOVE}


def splits_sample(form: Form, sample: SplitsSample, path: Path) -> None:
    for number, split in enumerate(sample.splits[:50]):
        own = (*path, "splits", number)
        *columns, last = st.columns([3, 3, 3, 1], vertical_alignment="bottom")
        for column, name in zip(columns, ("name", "mode", "length"), strict=True):
            with column:
                form.field(split, own, name)
        with last:
            form.button(":material/delete:", own, partial(dict, {own: REMOVE}))
        form.problems()
    new = {(*path, "splits", len(sample.splits)): {"length": 4, "mode": "full"}}
    form.button("Add a split", path, lambda: new)
    form.fields(sample, path, ["repeat"])
