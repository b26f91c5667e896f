"""The Doctor's button that traces a miniature of the model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import streamlit as st

from seqviz import tracing
from seqviz.analysis.compare.intended import first_leaking_layer
from seqviz.core.batch import Batch
from seqviz.core.model.config import model_config_from
from seqviz.core.validation.fields import normalize_word
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.tracing import availability
from seqviz.ui import widgets
from seqviz.ui.state.sources import Measurement, Sources, derive
from seqviz.ui.state.workspace import workspace

_KEY = "measure"
# These fields of the batch's model config replace the values of transformers' default config, or of the config.json.
_COPIED_FIELDS = (
    *("sliding_window", "use_sliding_window", "attention_chunk_size", "layer_types", "is_decoder"),
    *("pad_token_id", "image_token_id", "video_token_id"),
)


def measure_button(batch: Batch) -> None:
    """Draw the button, if the batch is a dump of token ids that a transformers model could run."""
    space, inputs = workspace(), batch.part(DumpInputs)
    if inputs is None or "input_ids" not in inputs or not batch.traits.trains_on_ids or batch.traits.splits:
        return
    sources = space.sources
    is_up_to_date = sources.measurement is not None and not sources.changed_since_measuring()
    if is_up_to_date and sources.model_config is None:
        return
    uploaded = _uploaded_config(sources, batch)
    config = uploaded or _partial_config(batch)
    label = "Measure again" if sources.measurement else "Measure on a miniature"
    pressed = st.button(label, key=_KEY, icon=":material/straighten:", disabled=not config)
    st.caption(_hint(batch, config, uploaded is not None))
    if pressed and config:
        _measure(config)
    widgets.problems_of(_KEY)


def _uploaded_config(sources: Sources, batch: Batch) -> dict[str, Any] | None:
    """Return the model's config.json with the user's overrides in it. Return None if it is not this batch's model's."""
    if sources.model_config is None:
        return None
    config = dict(sources.model_config.data)
    if normalize_word(config.get("model_type", "")) != batch.model_config.model_type or not config.get("model_type"):
        return None
    overridden = sources.overrides.keys() | (sources.context_file.fields if sources.context_file else {}).keys()
    changes = model_config_from(sources.merged_overrides).model_dump(
        include=overridden & set(_COPIED_FIELDS), mode="json"
    )
    if isinstance(config.get("text_config"), Mapping):
        config["text_config"] = {**config["text_config"], **changes}
    return config | changes


def _partial_config(batch: Batch) -> dict[str, Any] | None:
    """Make up a config.json from what is known of the model. Return None if not even its type is known."""
    model_config = batch.model_config
    if not model_config.model_type:
        return None
    layers = len(model_config.layer_types) or model_config.num_layers
    config: dict[str, Any] = {"model_type": model_config.model_type}
    config |= model_config.model_dump(include=set(_COPIED_FIELDS), exclude_defaults=True, mode="json")
    if layers:
        config["num_hidden_layers"] = layers
    return config


def _hint(batch: Batch, config: Mapping[str, Any] | None, is_uploaded: bool) -> str:
    if not availability.can_build():
        return availability.HOW_TO_INSTALL
    if not config:
        return "Drop the model's config.json in the context below. It needs no weights and no GPU."
    source = "your config.json" if is_uploaded else "transformers' default config, since no config.json is here"
    kernel = widgets.plain(batch.model_config.attn_implementation or "its default attention")
    return f"Runs this batch through a narrow {widgets.plain(config['model_type'])} under {kernel}, from {source}."


def _measure(config: Mapping[str, Any]) -> None:
    """Trace the batch that the other sources give, and make the result its measurement."""
    space, bar = workspace(), st.progress(0.0, "Loading torch and transformers")
    sources = replace(space.sources, measurement=None)
    with space.trying(_KEY):
        traced = tracing.trace(config, derive(sources), progress=bar.progress)
        space.change(measurement=Measurement(traced, sources))
        space.look(layer=first_leaking_layer(traced))
        st.rerun()
    bar.empty()
