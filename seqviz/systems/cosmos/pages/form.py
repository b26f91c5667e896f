"""The Home page's form for editing one sample of a `cosmos` or `splits` config."""

from typing import Any

import streamlit as st

from seqviz.core.validation.paths import Path
from seqviz.formats.config.editing import Edits
from seqviz.systems.cosmos.importers.values import value_at
from seqviz.systems.cosmos.schema import SampleSpec as CosmosSample
from seqviz.systems.cosmos.splits import SampleSpec as SplitsSample
from seqviz.ui.views.form import Form
from seqviz.ui.views.text_field import text_field

# What a stream starts as when the user turns it on.
_NEW_STREAMS = {
    "vision": {"pixels": [17, 256, 256], "fps": 24},
    "lidar": {"latent": [7, 4, 32], "fps": 10},
    "action": {"steps": 16, "fps": 24},
    "sound": {"frames": 25, "fps": 25},
}


def cosmos_sample(form: Form, sample: CosmosSample, path: Path) -> None:
    """Draw the inputs of a `cosmos` sample: its caption, and a toggle with fields for each stream."""
    text_field(form, sample.text, (*path, "text"), "Caption, or a number of tokens")
    form.fields(sample, path, ["timestep", "repeat"])
    for name, new_stream in _NEW_STREAMS.items():
        stream = getattr(sample, name)
        stream_path = (*path, name)
        title = "LiDAR" if name == "lidar" else name.capitalize()
        form.section_toggle(title, stream_path, stream is not None, new_stream)
        with st.container():
            form.problems()
            if stream is not None:
                # A clip has either `pixels` or `latent`, so only the one that it uses is shown.
                skipped = ("context", "latent" if getattr(stream, "pixels", None) else "pixels")
                form.fields(stream, stream_path, [key for key in type(stream).model_fields if key not in skipped])
            if hasattr(stream, "context"):
                _context_items(
                    form, stream_path, len(stream.context), "LiDAR controls" if name == "lidar" else "Context items"
                )
                for number, item in enumerate(stream.context):
                    size = "pixels" if getattr(item, "pixels", None) else "latent"
                    label = f"{title} context item {number}: {size}"
                    form.field(item, (*stream_path, "context", number), size, label)
                    form.problems()


def _context_items(form: Form, path: Path, shown: int, title: str) -> None:
    """Draw the input that sets how many context items a stream has."""

    def resized(count: int) -> Edits:
        """Return the edits that resize `context`, along with the other lists that have an entry for each item."""
        stream_data = value_at(form.data(), path)
        items = list(stream_data.get("context") or [])
        new_item = {key: stream_data[key] for key in ("pixels", "latent", "temporal_positions") if stream_data.get(key)}
        edits: dict[Path, Any] = {(*path, "context"): (items + [new_item] * count)[:count]}
        if weights := stream_data.get("control_weights"):
            edits[*path, "control_weights"] = (weights + [1] * count)[:count]
        if groups := stream_data.get("temporal_position_groups"):
            # The last group is the target's, and stays last.
            edits[*path, "temporal_position_groups"] = (groups[:-1] + [None] * count)[:count] + groups[-1:]
        return edits

    label = f"{title} (new ones copy the target's size)"
    st.number_input(label, 0, max(16, shown), shown, **form.wire((*path, "context"), shown, resized))
    form.problems()


def splits_sample(form: Form, sample: SplitsSample, path: Path) -> None:
    """Draw the inputs of a `splits` sample, with one line for each split."""
    for number, split in enumerate(sample.splits[:50]):
        split_path = (*path, "splits", number)
        *columns, delete_column = st.columns([3, 3, 3, 2], vertical_alignment="bottom")
        for column, name in zip(columns, ("name", "mode", "length"), strict=True):
            with column:
                form.field(split, split_path, name)
        with delete_column:
            form.remove_button(split_path)
        form.problems()
    add_split = {(*path, "splits", len(sample.splits)): {"length": 4, "mode": "full"}}
    form.button("Add a split", path, lambda: add_split)
    form.fields(sample, path, ["repeat"])
