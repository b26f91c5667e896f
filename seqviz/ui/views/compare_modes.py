"""The Compare page's first view: a card for every mode of the open batch, and a sweep of one setting."""

import json
from collections.abc import Sequence
from contextlib import suppress

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from seqviz.analysis.compare.modes import OPEN_BATCH, PackingMode
from seqviz.analysis.compare.overview import METRICS, SORT_ORDERS, ModeSummary, Overview, overview_of, summarize
from seqviz.analysis.compare.sweeps import Sweep, parse_values, settings_of, sweep
from seqviz.checks import check
from seqviz.core.batch import Batch
from seqviz.core.layout.naming import pluralize
from seqviz.figures.report.modes import modes_report
from seqviz.figures.views.modes import CSS, HINT, ModeCards, sweep_figure
from seqviz.formats.config.editing import as_yaml
from seqviz.formats.files import File
from seqviz.formats.opening import open_file
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.compare_options import known_modes
from seqviz.ui.views.compare_sides import open_two_modes, side_b_uploader
from seqviz.ui.views.layers import layer_picker
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.scales import scale_row

_MOST_MODES_AT_FIRST = 24
_MOST_TOKENS_AT_FIRST = 1_500_000  # of all modes together, so that a huge batch opens quickly too
_NO_SWEEP = "Nothing"
_PICKED = "picked mode"
# The button that picks a card also covers the card's picture, so that a click on the picture picks it.
_STYLE = f"""<style>{CSS}
.st-key-mode-cards {{
  display: grid; grid-template-columns: repeat(auto-fill, minmax(244px, 1fr)); align-items: stretch;
}}
[class*="st-key-mode-card-"] {{ position: relative; padding: 0.6rem !important; }}
[class*="st-key-mode-card-"] :is(div, button):not(.sv-mode *) {{ position: static; }}
[class*="st-key-mode-card-"] button {{ min-height: 1.6rem; }}
[class*="st-key-pick-mode-"] button::after {{ content: ""; position: absolute; inset: 0 0 auto 0; height: 170px; }}
[class*="st-key-mode-card-picked"] {{ outline: 2px solid #7b68c8; }}
</style>"""


def modes_view(batch: Batch, controls: DeltaGenerator) -> None:
    """Add the controls to the row `controls`, and draw the cards and the sweep."""
    space = workspace()
    space.look_at(batch)
    all_modes = known_modes(batch)
    st.html(_STYLE)
    with controls:
        order = choices.choice(st.selectbox, "Sort by", "sort", SORT_ORDERS, width=170)
        if len(batch.distinct_layers) > 1:
            layer_picker(batch)
        modes = _choose_modes(batch, all_modes)
        side_b_uploader()
        report_place = st.container(width="content")
    hints = st.container(horizontal=True, vertical_alignment="center")
    with hints:
        by_segment = scale_row(batch.layout)

    names, layer = tuple(mode.name for mode in modes), space.view.layer
    cards = space.latest("cards", (names, layer, by_segment), lambda: ModeCards(_overview(batch, modes), by_segment))
    overview = cards.overview
    picked = space.batch_state.get(_PICKED)
    prompt = "Now click a second one." if picked in names else "Click two to compare them."
    hints.caption(f"**{prompt}** {HINT}", width="content")
    with st.container(gap="xsmall", key="mode-cards"):
        for summary in overview.sorted_by(order):
            _card(cards, summary, list(all_modes).index(summary.name), is_picked=summary.name == picked)
    if overview.reference.priced.cost is None:
        st.caption("FLOPs and memory need the model's sizes. State them under `model`, or add its config.json.")
    if overview.refused:
        with st.expander(f"{pluralize(len(overview.refused), 'mode')} cannot pack this batch", type="compact"):
            for name, reason in overview.refused.items():
                st.caption(widgets.plain(f"{name}: {reason}"))

    swept = None
    with widgets.boundary():
        swept = _sweep_panel(batch, [mode for mode in modes if mode.name not in overview.refused])
    with report_place:
        widgets.download(
            "Report of these modes", lambda: modes_report(overview, by_segment, order, swept), "modes.html"
        )


def _choose_modes(batch: Batch, all_modes: dict[str, PackingMode]) -> list[PackingMode]:
    """Draw the choice of modes, and return the open batch's and then the chosen ones. A link holds their names."""
    space = workspace()
    others = [name for name in all_modes if name != OPEN_BATCH]
    affordable = _MOST_TOKENS_AT_FIRST // max(1, batch.layout.length)
    chosen = others[: max(2, min(_MOST_MODES_AT_FIRST, affordable)) - 1]
    with suppress(ValueError, RecursionError):
        linked = json.loads(space.choices.get("modes", ""))
        if isinstance(linked, list):
            chosen = [name for name in others if name in linked]

    def store(names: list[str]) -> None:
        workspace().choices["modes"] = json.dumps(names)

    with st.popover(f"{len(chosen) + 1} of {pluralize(len(all_modes), 'mode')}", icon=":material/checklist:"):
        st.multiselect("Beside the open batch", others, chosen, width=520, **widgets.bound("modes", chosen, store))
        st.button("Show all", "all-modes", on_click=store, args=(others,), disabled=chosen == others)
    return [all_modes[name] for name in (OPEN_BATCH, *chosen)]


def _overview(batch: Batch, modes: Sequence[PackingMode]) -> Overview:
    """Summarize the modes. Each is packed only once, however the choice of modes changes."""
    layer = workspace().view.layer
    known: dict[str, ModeSummary | str] = workspace().latest("mode summaries", layer, dict)
    for mode in modes:
        if mode.name not in known:
            known[mode.name] = summarize(batch, mode, check, layer)
    return overview_of((mode.name, known[mode.name]) for mode in modes)


def _card(cards: ModeCards, summary: ModeSummary, number: int, *, is_picked: bool) -> None:
    key = f"mode-card-picked-{number}" if is_picked else f"mode-card-{number}"
    with st.container(border=True, height="stretch", gap="xxsmall", key=key):
        st.html(cards.card(summary))
        with st.container(horizontal=True, horizontal_alignment="distribute"):
            st.button(
                "Picked as A" if is_picked else "Pick",
                f"pick-mode-{number}",
                on_click=_pick,
                args=(summary.name,),
                icon=":material/compare:",
                type="tertiary",
            )
            if summary.batch.config:
                st.button(
                    "Copy to editor",
                    f"copy-mode-{number}",
                    on_click=_copy_to_editor,
                    args=(summary.batch,),
                    icon=":material/edit:",
                    type="tertiary",
                )


def _pick(name: str) -> None:
    """The first click picks A, and the second picks B and opens the two. A second click on A lets it go."""
    space = workspace()
    first = space.batch_state.pop(_PICKED, None)
    if first not in known_modes(space.batch):
        space.batch_state[_PICKED] = name
    elif first != name:
        open_two_modes(first, name)


def _copy_to_editor(batch: Batch) -> None:
    """Open a mode's config as a new batch on Home, so that the batch it came from stays as it is."""
    assert batch.config
    space = workspace()
    with space.trying():
        # The description is of the batch that the mode came from.
        data = {
            key: value for key, value in batch.config.data.items() if key not in ("name", "description", "variants")
        }
        name = f"{batch.name} · copy" if batch is space.batch else batch.name
        file = File.of_text(f"{widgets.file_stem(name)}.yaml", as_yaml({"name": name, **data}))
        space.open(open_file(file, batch.context).with_overrides(batch.overrides))
        space.next_page = "Home"


def _sweep_panel(batch: Batch, modes: Sequence[PackingMode]) -> Sweep | None:
    """Draw the sweep's controls and, once a setting is chosen, its plot."""
    space, names = workspace(), tuple(mode.name for mode in modes)
    settings = space.latest("sweep settings", names, lambda: settings_of(batch, modes))
    if not settings:
        return None
    widgets.heading("Sweep", "the cost of each mode as one number changes")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        options = [_NO_SWEEP, *settings]
        name = choices.choice(st.selectbox, "Setting", "sweep", options, then=_forget_sweep_values, width=280)
        if name == _NO_SWEEP:
            return None
        setting = settings[name]
        text = choices.text("Values", "sweep_values", ", ".join(map(str, setting.suggested_values())), width=240)
        metrics = {metric.label: metric for metric in METRICS}
        first = "Attention FLOPs" if batch.model_config.dimensions else "Allowed pairs"
        label = choices.choice(st.selectbox, "Cost", "sweep_cost", list(dict.fromkeys([first, *metrics])), width=180)
    values, layer = parse_values(text), space.view.layer
    swept = space.latest(
        "sweep",
        (names, name, tuple(values), label, layer),
        lambda: sweep(batch, modes, setting, values, metrics[label], layer),
    )
    widgets.chart(sweep_figure(swept), "sweep-plot", toolbar=False)
    for reason, point in swept.refused.items():
        st.caption(widgets.plain(f"{point} is left out. {reason}"))
    return swept


def _forget_sweep_values(name: str) -> None:
    workspace().choices.pop("sweep_values", None)
