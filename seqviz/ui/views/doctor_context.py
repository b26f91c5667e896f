"""The Doctor's inputs: the fields of the model config that no tensor holds, and a config to compare a dump with."""

from functools import partial
from typing import Any

import streamlit as st

from seqviz.checks import Findings
from seqviz.checks.against import differences
from seqviz.core.batch import Batch
from seqviz.core.layout import Finding
from seqviz.core.model.config import ModelConfig
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace

_FLAG = ("true", "false")
# Each field of the form with its choices. A field without choices is a text box.
_FIELDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), ()),
    "attn_implementation": ("sdpa", "eager", "flex_attention", "flash_attention_2", "flex", "two_way", "three_way"),
    "use_cache": _FLAG,
    "label_convention": ("shifted-by-model", "pre-shifted"),
    "objective": ("next-token", "masked-token", "token-classes", "sample-classes", "sequence-to-sequence"),
    "position_scheme": ("per-sample", "running", "custom"),
    **dict.fromkeys(("ignore_index", "vocab_size"), ()),
    "position_embedding": ("rotary", "absolute"),
    "padding_side": ("right", "left"),
    "is_causal": _FLAG,
    "intended_mask": ("causal", "bidirectional", "custom"),
    "samples_from": ("tensors", "tokens"),
    **dict.fromkeys(("framework", "model_type", "transformers_release"), ()),
    **dict.fromkeys(("cp_size", "image_token_id", "video_token_id"), ()),
    **dict.fromkeys(("spatial_merge_size", "tokens_per_second", "max_num_tokens"), ()),
    **dict.fromkeys(("audio_stream_bos_id", "audio_stream_eos_id", "audio_out_token_id"), ()),
    "use_delay_pattern": _FLAG,
    "video_temporal_causal": _FLAG,
}
_FIELDS_PER_ROW = 4


def context_form(batch: Batch, findings: Findings) -> None:
    """Draw the form of overrides. A field applies when it loses focus, so a click elsewhere loses nothing typed."""
    space = workspace()
    needed = {name for skipped in findings.not_run for name in skipped.needs}
    # The fields that a rule needs come first. The order is stored, so that they stay put as they are filled in.
    order_key = f"fact-order-{space.current}"
    names = st.session_state.setdefault(order_key, sorted(_FIELDS, key=lambda name: name not in needed))
    widgets.uploader("Take them from a file, such as the model's config.json", "context")
    for first in range(0, len(names), _FIELDS_PER_ROW):
        row = {name: f"fact-{name}-{space.current}" for name in names[first : first + _FIELDS_PER_ROW]}
        for column, (name, key) in zip(st.columns(_FIELDS_PER_ROW), row.items(), strict=False):
            value = _format_field(batch.model_config, name)
            # A label is also the control's accessible name, so it holds no markup and no escapes.
            label = f"{name} (needed)" if name in needed else name
            wiring = widgets.bound(key, value, partial(_override_field, name))
            if choices := _FIELDS[name]:
                options = list(dict.fromkeys(["", *choices, value]))
                column.selectbox(label, options, options.index(value), placeholder="", **wiring)
            else:
                column.text_input(label, value, **wiring)
        widgets.problems_of(*row.values())
    with st.container(horizontal=True, vertical_alignment="center"):
        # Leaving a field applies it, so pressing this is enough.
        st.button("Check again", type="primary")
        st.caption(f"Findings above: {len(findings):,}. Rules that did not run: {len(findings.not_run):,}.")


def _override_field(name: str, text: str | None) -> None:
    """Override one field with what was typed. An emptied field is unknown, whatever the files say."""
    value: Any = text or ""
    if value and name == "eos_token_id":
        value = value.strip("[] ").replace(",", " ").split()
    workspace().override({name: value})


def _format_field(model_config: ModelConfig, name: str) -> str:
    value = getattr(model_config, name)
    if model_config.lacks(name):
        return ""
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()


def against_picker() -> None:
    """Draw the choice of a config to compare the open dump with."""
    space = workspace()
    ids = {entry.batch.name: entry.id for entry in space.entries if entry.batch.config}

    def pick(name: str | None) -> None:
        space.entry.partners["against"] = ids.get(name or "", 0)

    other = space.partner("against")
    chosen = other.batch.name if other and other.batch.name in ids else None
    index = list(ids).index(chosen) if chosen else None
    st.selectbox("An open config", list(ids), index, **widgets.bound("against", chosen, pick))
    widgets.uploader("Or drop in the config, or a request with its model file", "against", role="against")


def against_findings(batch: Batch) -> list[Finding] | None:
    """Return how the dump differs from the chosen config's batch, or None if no config is chosen."""
    space = workspace()
    other = space.partner("against")
    if other is None or batch.config:
        return None
    config = other.batch
    return space.latest("against", config, lambda: [difference.finding() for difference in differences(batch, config)])
