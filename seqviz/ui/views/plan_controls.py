"""The Plan page's choices: which data, and how to pack it."""

from typing import Any

import streamlit as st

from seqviz.analysis.planning.dataset import LONGEST_SAMPLE
from seqviz.analysis.planning.settings import (
    COUNTING_STRATEGIES,
    MOST_LOOKAHEAD,
    MOST_RANKS,
    OVERFLOWS,
    OWN_OVERFLOW_STRATEGIES,
    STRATEGIES,
    PlanSettings,
    default_model_name,
)
from seqviz.analysis.planning.wording import RULES
from seqviz.core.model.presets import PRESETS
from seqviz.formats.files import File
from seqviz.ui import widgets
from seqviz.ui.state.sorting import Kind, kind_of
from seqviz.ui.state.tokenizer_files import TokenizerFiles
from seqviz.ui.state.uploads import take_files
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.plan_state import SOURCES, PlanState

_UPLOAD_HELP = (
    "CSV, JSON Lines, Parquet, Arrow, .npy or xlsx with a `length` or `input_ids` column, or with shapes "
    "(`frames`, `height`, `width`, `text_length`, `action_steps`, `sound_frames`). Or a bare list of lengths, a "
    "Cosmos dataset file or a config. Several files are read as shards."
)


def plan_controls(state: PlanState) -> None:
    settings = state.settings
    with st.container(horizontal=True, vertical_alignment="bottom"):
        sources = state.sources()
        st.selectbox("Data", sources, format_func=lambda source: SOURCES[source], width=135, **_bound(state, "source"))
        _uploader(state)
        st.number_input(
            "Budget", 1, LONGEST_SAMPLE, step=1024, width=150, help="Tokens in a pack.", **_bound(state, "budget")
        )
        st.number_input("Ranks", 1, MOST_RANKS, width=130, **_bound(state, "ranks"))
        rules = "\n".join(f"- `{name}`: {rule}" for name, rule in RULES.items())
        st.selectbox("Strategy", STRATEGIES, width=135, help=rules, **_bound(state, "strategy"))
        with st.popover("More", icon=":material/tune:"):
            default_model = "the batch's own" if state.source == "batch" else default_model_name()
            st.selectbox("Model", list(PRESETS), None, placeholder=default_model, **_bound(state, "preset"))
            st.selectbox(
                "A sample over the budget",
                OVERFLOWS,
                help="`cosmos`, `bagel` and `wrapped` follow their own rules.",
                disabled=settings.strategy in OWN_OVERFLOW_STRATEGIES,
                **_bound(state, "overflow"),
            )
            st.toggle("Shuffle packs before ranks take them", help="As most trainers do.", **_bound(state, "shuffle"))
            st.number_input("Seed", 0, LONGEST_SAMPLE, **_bound(state, "seed"))
            st.number_input("Lookahead of cosmos", 1, MOST_LOOKAHEAD, **_bound(state, "lookahead"))
            if settings.strategy in COUNTING_STRATEGIES:
                label = "Batch size" if settings.strategy == "padded" else "Most samples in a pack"
                st.number_input(
                    label, 1, LONGEST_SAMPLE, None, placeholder="as the budget allows", **_bound(state, "max_samples")
                )


def table_controls(state: PlanState) -> None:
    """Draw the choice of an uploaded table's columns, split, summary rows and tokenizer."""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.multiselect(
            "Columns to read",
            [header for header in state.headers if header.strip()],
            accept_new_options=True,
            placeholder="Told by their names",
            help="Choose some, or type one with its role, such as `length=n_tokens` or `frames=count`.",
            **_bound(state, "columns"),
        )
        hint = "Such as `test` or `train+test`, or a workbook's sheet."
        st.text_input("Split", placeholder="train", width=180, help=hint, **_bound(state, "split"))
        hint = (
            "For rows that may be totals: `drop` leaves them out, `keep` counts every row, and `auto` asks if unclear."
        )
        st.selectbox("Summary rows", ("auto", "keep", "drop"), width=130, help=hint, **_bound(state, "summary_rows"))
        _tokenizer_choice(state)


def _tokenizer_choice(state: PlanState) -> None:
    """Offer the table's own tokenizer and those of the open batches, if there are any."""
    options = {"None": TokenizerFiles()} | {f"That of {name}": files for name, files in workspace().tokenizers.items()}
    own = state.tokenizer_files
    if own not in options.values():
        options[own.main.name if own.main else "Waiting for tokenizer.json"] = own
    if len(options) > 1:
        shown = next(name for name, files in options.items() if files == own)
        wiring = widgets.bound("plan-tokenizer", shown, lambda name: state.choose("tokenizer_files", options[name]))
        hint = "It counts the tokens of the table's captions. Drop a tokenizer.json on this page to use another."
        st.selectbox("Tokenizer", list(options), list(options).index(shown), width=200, help=hint, **wiring)


def _bound(state: PlanState, name: str) -> dict[str, Any]:
    """Return the key and callback of a widget that shows and sets this choice.

    The value is set on every run, because Streamlit forgets it when the user leaves the page.
    """
    key = f"plan-{name}"
    st.session_state[key] = getattr(state.settings if name in PlanSettings.model_fields else state, name)
    return {"key": key, "on_change": lambda: state.choose(name, st.session_state[key])}


def _uploader(state: PlanState) -> None:
    def take(files: list[File]) -> None:
        # Here a config or a dump is wanted for its samples' lengths, and is not opened as a batch.
        planned = [file for file in files if kind_of(file) in (Kind.TABLE, Kind.OTHER)]
        if planned or state.source == "files":
            planned += [file for file in files if kind_of(file) is Kind.TOKENIZER]
            state.take(planned)
        take_files(workspace(), [file for file in files if file not in planned])

    with st.container(key="plan-upload", width="stretch"):
        widgets.uploader("Your table of samples", "plan", take, help=_UPLOAD_HELP)
