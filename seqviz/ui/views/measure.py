"""The Doctor's button that traces a miniature of the model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import streamlit as st

from seqviz import tracing
from seqviz.analysis.compare.intended import first_leaking_layer, is_measured
from seqviz.core.batch import Batch
from seqviz.core.validation.fields import normalize_word
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.tracing import availability
from seqviz.ui import widgets
from seqviz.ui.state import uploads
from seqviz.ui.state.workspace import workspace

_KEY, _NAME_SUFFIX = "measure", " · measured"
# Without a config.json, these fields of the batch's model config replace the values of transformers' default config.
_COPIED_FIELDS = (
    *("sliding_window", "use_sliding_window", "attention_chunk_size", "layer_types", "is_decoder"),
    *("pad_token_id", "image_token_id", "video_token_id"),
)


def measure_button(batch: Batch) -> None:
    """Draw the button, if the batch is a dump of token ids that a transformers model could run."""
    space, inputs = workspace(), batch.part(DumpInputs)
    if inputs is None or "input_ids" not in inputs or not batch.traits.trains_on_ids or batch.traits.splits:
        return
    uploaded = space.batch_state.get(uploads.MODEL_CONFIG)
    if is_measured(batch) and not uploaded:
        return
    config = uploaded
    if not uploaded or normalize_word(uploaded["model_type"]) != batch.model_config.model_type:
        config = _partial_config(batch)
    label = "Measure again" if is_measured(batch) else "Measure on a miniature"
    pressed = st.button(label, key=_KEY, icon=":material/straighten:", disabled=not config)
    st.caption(_hint(batch, config, config is uploaded))
    if pressed and config:
        _measure(batch, config)
    widgets.problems_of(_KEY)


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


def _measure(batch: Batch, config: Mapping[str, Any]) -> None:
    """Trace the batch and open the result beside it. Measuring a trace again replaces that trace."""
    space, bar = workspace(), st.progress(0.0, "Loading torch and transformers")
    uploaded, source = space.batch_state.get(uploads.MODEL_CONFIG), space.entry.source
    with space.trying(_KEY):
        traced = tracing.trace(config, batch, progress=bar.progress)
        name = batch.name if batch.name.endswith(_NAME_SUFFIX) else batch.name + _NAME_SUFFIX
        if is_measured(batch):
            space.update(replace(traced, name=name))
        else:
            space.select(space.keep(replace(traced, name=name), (_KEY, source), uploaded=True).id)
            space.batch_state[uploads.MODEL_CONFIG] = uploaded
        space.look(layer=first_leaking_layer(traced))
        st.rerun()
    bar.empty()
