"""The Doctor's inputs: the facts that no tensor holds, and the config to hold a dump against."""

from typing import Any

import streamlit as st

from seqviz.batch import Batch
from seqviz.batch.facts import Facts, stated
from seqviz.checks import Findings
from seqviz.checks.against import differences
from seqviz.inputs.files import File
from seqviz.inputs.opening import context_in, open_file
from seqviz.layout import Finding
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.dump_keys import add_context

_FLAG = ("true", "false")
# Each fact in the form, with its choices if it has any.
_FIELDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), ()),
    "attn_implementation": ("sdpa", "eager", "flex_attention", "flash_attention_2", "flex", "two_way", "three_way"),
    "use_cache": _FLAG,
    "label_convention": ("shifted-by-model", "pre-shifted"),
    "position_embedding": ("rotary", "absolute"),
    "padding_side": ("right", "left"),
    "is_causal": _FLAG,
    **dict.fromkeys(("framework", "model_type", "cp_size", "image_token_id", "video_token_id"), ()),
    **dict.fromkeys(("spatial_merge_size", "tokens_per_second", "max_num_tokens"), ()),
    **dict.fromkeys(("audio_stream_bos_id", "audio_stream_eos_id", "audio_out_token_id"), ()),
    "use_delay_pattern": _FLAG,
    "video_temporal_causal": _FLAG,
}
_ACROSS = 4


def context_form(batch: Batch, findings: Findings) -> None:
    """The facts that checks are waiting for come first."""
    space = workspace()
    needed = {name for each in findings.not_run for name in each.needs}
    facts = batch.facts
    keys = {name: f"fact-{name}-{space.revision}" for name in sorted(_FIELDS, key=lambda name: name not in needed)}

    def submitted() -> None:
        typed = {name: st.session_state[key] or "" for name, key in keys.items()}
        changed: dict[str, Any] = {name: text for name, text in typed.items() if text != _spelt(facts, name)}
        if changed.get("eos_token_id"):
            changed["eos_token_id"] = changed["eos_token_id"].strip("[] ").replace(",", " ").split()
        add_context(batch, changed)

    with st.form("context", border=False):
        for number, (name, key) in enumerate(keys.items()):
            if number % _ACROSS == 0:
                columns = st.columns(_ACROSS)
            column, value = columns[number % _ACROSS], _spelt(facts, name)
            label = widgets.plain(name) + " :orange[· needed]" * (name in needed)
            if choices := _FIELDS[name]:
                options = list(dict.fromkeys(["", *choices, value]))
                column.selectbox(label, options, options.index(value), key=key, placeholder="")
            else:
                column.text_input(label, value, key=key)
        st.form_submit_button("Check again", type="primary", on_click=submitted)

    def take(files: list[File]) -> None:
        add_context(batch, {name: value for file in files for name, value in stated(context_in(file)).items()})

    widgets.uploader("Or take them from a file, such as the model's config.json", "context", take)


def _spelt(facts: Facts, name: str) -> str:
    value = getattr(facts, name)
    if facts.lacks(name):
        return ""
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()


def against_picker(batch: Batch) -> None:
    space = workspace()
    names = [name for name, each in space.batches.items() if each.config]
    key = f"against-{space.revision}"

    def pick(name: str | None) -> None:
        space.choices = {"against": name} if name else {}

    def take(files: list[File]) -> None:
        for file in files:
            config = open_file(file, space.context)
            # A file that cannot be compared is refused before it is kept.
            differences(batch, config)
            space.keep(config)
            pick(config.name)

    st.session_state[key] = chosen if (chosen := space.choices.get("against")) in names else None
    st.selectbox("An open config", names, key=key, on_change=lambda: pick(st.session_state[key]))
    widgets.uploader("Or drop in the config", "against", take)


def against_findings(batch: Batch) -> list[Finding] | None:
    """None if no config is chosen."""
    space = workspace()
    config = space.batches.get(space.choices.get("against", ""))
    if config is None or batch.config:
        return None
    return space.latest("against", config, lambda: [each.finding() for each in differences(batch, config)])
