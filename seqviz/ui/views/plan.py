"""The Plan page: the dataset, the strategies side by side, the chosen one's packs, and other budgets."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from seqviz.analysis.planning.dataset import Dataset
from seqviz.analysis.planning.export import table_bytes
from seqviz.analysis.planning.planner import make_plan
from seqviz.analysis.planning.plans import Plan
from seqviz.analysis.planning.reading import read_dataset, table_headers
from seqviz.analysis.planning.settings import OWN_OVERFLOW_STRATEGIES, PlanSettings
from seqviz.analysis.planning.trials import compare_strategies, sweep_budgets
from seqviz.analysis.planning.wording import (
    DROPPED,
    NONE,
    format_advice,
    format_columns,
    format_difference,
    format_plan,
)
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.naming import pluralize
from seqviz.core.progress import Progress
from seqviz.figures.views.datasets import lengths_figure, strategies_figure, sweep_figure
from seqviz.figures.views.packs import MOST_BARS, load_figure, packs_figure
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.plan_controls import plan_controls, table_controls
from seqviz.ui.views.plan_state import PlanState, plan_state, progress_in
from seqviz.ui.widgets import script_of
from seqviz.ui.widgets.page_heading import DataHeading

# One line high, so that the uploader sits among the other controls.
_STYLE = """<style>
.st-key-plan-upload { min-width: 17rem; }
.st-key-plan-upload [data-testid="stFileUploaderDropzone"] {
    min-height: 0; height: 2.5rem; padding: 0 0.8rem 0 0; align-items: center;
}
.st-key-plan-links [data-testid="stPageLink"] a { margin: -0.4rem 0; }
</style>"""
_MOST_NOTES = 5


def plan_panel(heading: DataHeading) -> None:
    state, space = plan_state(), workspace()
    st.html(_STYLE)
    plan_controls(state)
    for name in space.choices:
        if name.startswith("plan_"):
            del space.choices[name]
    space.choices.update(state.choices())
    chooser, slot = st.container(), st.empty()
    try:
        progress = progress_in(slot)
        dataset, settings = _dataset(state, progress), state.settings
        heading.name(dataset.name, f"{pluralize(len(dataset), 'sample')}, {pluralize(dataset.tokens, 'token')}")
        key = (dataset, settings)
        plan = state.kept("plan", key, lambda: make_plan(dataset, settings, progress))
    except SeqvizError:
        heading.name("", "")
        raise
    finally:
        # The table's controls are drawn even if reading it failed, since other columns may be the remedy.
        messages = slot.container()
        if state.source == "files":
            with chooser:
                table_controls(state)
    with messages:
        widgets.show_problems(state.problems)
        columns = format_columns(dataset) if state.source == "files" else []
        for note in (*columns, *dataset.notes[:_MOST_NOTES]):
            st.caption(widgets.plain(note))
    left, right = widgets.columns_that_stack([4, 7], "plan")
    with left:
        widgets.heading("Lengths of the samples")
        widgets.chart(lengths_figure(dataset, plan.budget), "plan-lengths", toolbar=False)
    # The chosen plan is drawn before the other strategies are tried, which takes longer.
    _chosen_plan(state, plan, key)
    with right:
        _strategies(state, dataset, settings)
    _budgets(state, dataset, settings, plan.budget)


def _dataset(state: PlanState, progress: Progress) -> Dataset:
    """Read the chosen data, unless the same data was read with the same options last time."""
    given = state.given()
    tokenizer = given.context.tokenizer if state.source == "batch" else state.tokenizer_files.tokenizer
    context = replace(workspace().context, tokenizer=tokenizer)
    options: dict[str, Any] = {}
    if state.source == "files":
        options["columns"] = tuple(state.columns)
        options["split"] = state.split.strip() or None
        options["summary_rows"] = state.summary_rows
    key = (given, state.preset, context.tokenizer, *options.values())
    try:
        dataset = state.kept("dataset", key, lambda: read_dataset(given, state.preset, context, progress, **options))
    except SeqvizError:
        if state.source == "files" and not state.headers:
            state.headers = table_headers(state.files, options["split"])
        raise
    if state.source == "files":
        state.headers = dataset.headers
    return dataset


def _trial_settings(settings: PlanSettings) -> PlanSettings:
    """Return the settings for trials of every strategy.

    The chosen strategy is replaced by a fixed one, so that choosing another repeats no trial. It must stay when there
    is a cap on samples, which belongs to that strategy.
    """
    return settings if settings.max_samples else settings.model_copy(update={"strategy": "bfd"})


def _strategies(state: PlanState, dataset: Dataset, settings: PlanSettings) -> None:
    slot = st.empty()
    trial_settings = _trial_settings(settings)
    widget_key = f"plan-strategies-{settings.strategy}"
    compared = state.kept(
        "compared", (dataset, trial_settings), lambda: compare_strategies(dataset, trial_settings, progress_in(slot))
    )
    figure = state.kept("compared figure", (dataset, settings), lambda: strategies_figure(compared, settings.strategy))

    def clicked() -> None:
        for point in st.session_state[widget_key]["selection"]["points"][:1]:
            state.choose("strategy", list(compared)[point["point_index"]])

    with slot.container():
        widgets.heading("Strategies", format_advice(compared, settings.strategy))
        widgets.chart(figure, widget_key, toolbar=False, on_select=clicked, selection_mode="points")


def _budgets(state: PlanState, dataset: Dataset, settings: PlanSettings, budget: int) -> None:
    slot, trial_settings = st.empty(), _trial_settings(settings)
    sweep = state.kept(
        "sweep", (dataset, trial_settings), lambda: sweep_budgets(dataset, trial_settings, progress_in(slot))
    )
    figure = state.kept("sweep figure", (dataset, settings), lambda: sweep_figure(sweep, settings.strategy, budget))
    part = f". Tried on {sweep.samples:,} samples from all through the table" if sweep.samples < len(dataset) else ""
    with slot.container():
        widgets.heading("Other budgets", f"the dashed line is yours{part}")
        widgets.chart(figure, "plan-budgets", toolbar=False)


def _chosen_plan(state: PlanState, plan: Plan, key: Hashable) -> None:
    """Draw the chosen strategy's figures, its packs, and the load on the ranks. `key` identifies the plan."""
    figures = state.kept("figures", key, plan.to_dict)
    formatted = format_plan(figures)
    widgets.show_figures({label: text for label, text in formatted.items() if text != NONE or label == DROPPED})
    for line in format_difference(figures):
        st.caption(widgets.plain(line))
    if not plan.packs:
        remedy = "truncate or split under More"
        if plan.settings.strategy in OWN_OVERFLOW_STRATEGIES:
            remedy = f"choose another strategy, since {plan.settings.strategy} has its own rule for long samples"
        st.info(f"Every sample was dropped. Raise the budget, or {remedy}.", icon=":material/info:")
        return
    marked = None  # the pack to outline, if the open batch is one of this plan's
    if state.marked and state.marked[0] == key and workspace().batch is state.opened:
        marked = state.marked[1]
    charts = st.container()
    first_step = _footer(plan, key)
    left, right = charts.columns(2, gap="medium")
    with left:
        _packs_heading(plan, marked)
        _chart_of_packs("plan-packs", packs_figure(plan, first_step * plan.ranks, marked), state, plan, key)
    with right:
        widgets.heading("Load on the ranks", "a faint cell waits for its step's slowest")
        if plan.steps:
            figure = load_figure(plan, min(first_step, plan.steps - 1), marked)
            _chart_of_packs("plan-load", figure, state, plan, key)
        else:
            st.info(
                f"{pluralize(plan.packs, 'pack')} cannot fill a step on {plan.ranks:,} ranks. Use fewer ranks or a "
                "smaller budget."
            )


def _packs_heading(plan: Plan, marked: int | None) -> None:
    if marked is None:
        widgets.heading(f"Packs by {plan.settings.strategy}", "click one to open it in the other pages")
        return
    with st.container(horizontal=True, vertical_alignment="center", key="plan-links"):
        widgets.heading(f"Pack {marked:,} is open")
        for title in ("Layout", "Mask", "Positions"):
            st.page_link(script_of(title), label=title, icon=":material/arrow_forward:")


def _footer(plan: Plan, key: Hashable) -> int:
    """Draw the paging and the downloads, and return the first step to show."""
    last_step, stride = (plan.packs - 1) // plan.ranks, max(MOST_BARS // plan.ranks, 1)
    stem = f"{widgets.file_stem(plan.dataset.name.rsplit('.', 1)[0])}-{plan.settings.strategy}"
    with st.container(horizontal=True, vertical_alignment="bottom"):
        label = f"From step (0 to {last_step:,})"
        first_step = st.number_input(label, 0, last_step, 0, stride, key=f"plan-step-{hash(key)}", width=180)
        widgets.download("Assignment as CSV", lambda: table_bytes(plan.assignment(), "csv"), f"{stem}.csv")
        widgets.download("As Parquet", lambda: table_bytes(plan.assignment(), "parquet"), f"{stem}.parquet")
    return int(first_step)


def _chart_of_packs(name: str, figure: go.Figure, state: PlanState, plan: Plan, key: Hashable) -> None:
    """Draw a chart in which a click on a pack makes it the open batch."""
    # A new key clears Plotly's selection, so that the next click is never taken for an unselect.
    widget_key = f"{name}-{workspace().revision}"

    def clicked() -> None:
        points: list[dict[str, Any]] = st.session_state[widget_key]["selection"]["points"]
        if points and "customdata" in points[0]:
            pack = int(points[0]["customdata"][0])
            try:
                state.opened = plan.batch(pack)
            except SeqvizError as error:
                state.problems = error.problems
                return
            state.marked, state.problems = (key, pack), ()
            workspace().open(state.opened)
            state.opened = workspace().batch

    widgets.chart(figure, widget_key, toolbar=False, on_select=clicked, selection_mode="points")
