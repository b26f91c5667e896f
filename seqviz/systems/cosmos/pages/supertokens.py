"""The Supertokens page, which shows how a sample's actions are interleaved with its video frames."""

import streamlit as st

from seqviz.analysis.compare.switches import switched, switches
from seqviz.core.batch import Batch
from seqviz.core.layout import Modality
from seqviz.core.layout.items import grids_of
from seqviz.systems.cosmos.figures.supertokens import action_slots, has_supertokens, slot_case, supertoken_figure
from seqviz.systems.cosmos.packing.samples import SlotCase
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices

_FRAMES_SHOWN = 32
_MASK_RULES = ("supertoken-sound", "supertoken-closing-token")  # shown on the Mask page too
# For each case: its latent frames, its action steps, and what its slots hold.
_CASES = {
    SlotCase.TRAINING: ("T > 1", "(T − 1) · tcf", "null in frame 0, then the steps"),
    SlotCase.CONTINUATION: ("T > 1", "T · tcf", "the steps"),
    SlotCase.STEP: ("T = 1", "tcf", "the steps"),
    SlotCase.NO_ACTIONS_YET: ("any", "0", "all null"),
    SlotCase.NO_SLOTS: ("any", "no action", "there are no slots"),
}


def supertokens_panel(batch: Batch) -> None:
    """Draw the batch's supertokens. If it is packed in the standard way, offer to repack it as supertokens."""
    if has_supertokens(batch):
        _show_supertokens(batch)
    else:
        st.info(
            "This batch is packed in the standard way: all of a sample's video, then its actions.",
            icon=":material/info:",
        )
        if "supertokens" in switches(batch):
            st.button("Show it as supertokens", type="primary", on_click=_repack_as_supertokens, args=(batch,))
        else:
            st.caption("Supertokens have no rule for its cameras, LiDAR, weights, groups or explicit times.")
        _cases_table(None)


def _repack_as_supertokens(batch: Batch) -> None:
    space = workspace()
    with space.trying():
        space.open(switched(batch, switches(batch)["supertokens"].overrides(""), "supertokens"))


@widgets.panel
def _show_supertokens(batch: Batch) -> None:
    layout = batch.layout
    first_vision_sample = int(layout.segments.sample[layout.segments.modality == Modality.VISION][0])
    with st.container(horizontal=True, vertical_alignment="bottom"):
        summary = st.container()
        sample = choices.number("Sample", "in_sample", 0, layout.sample_count - 1, first_vision_sample)
        case = slot_case(layout, sample)
        if not case:
            summary.caption(f"Sample {sample} has no vision, so it is packed in the standard way.")
            return
        clip = grids_of(layout, sample)[0]
        frames = choices.window("From frame", "from_frame", clip.frames, _FRAMES_SHOWN)
    with summary:
        slots = action_slots(layout, sample)
        widgets.show_figures(
            {
                "Case": case.value,
                "Supertokens": f"{clip.frames:,}",
                "Each holds": f"{slots} slots + {clip.height * clip.width:,} patches",
                "null_action_supertokens": str(case.has_null_slots).lower(),
            }
        )
    if batch.mask().rule:
        st.caption("A rule replaces this batch's mask, so a row may see other tokens. The Mask page shows which.")
    if len(frames) < clip.frames:
        st.caption(f"Frames {frames[0]:,} to {frames[-1]:,} of {clip.frames:,} are drawn. From frame shows the others.")
    widgets.chart(supertoken_figure(layout, sample, frames), toolbar=False)
    widgets.show_findings(batch.findings, "supertokens")
    widgets.show_findings(finding for finding in batch.findings if finding.rule in _MASK_RULES)
    _cases_table(case)


def _cases_table(current: SlotCase | None) -> None:
    """Draw the table of the ways in which action slots are filled, and mark the `current` one."""
    widgets.heading("The five cases", "T is the latent frames, and tcf the temporal compression factor")
    rows = [
        [f"**{case.value}** (this one)" if case is current else case.value, *cells] for case, cells in _CASES.items()
    ]
    lines = [["Case", "Frames", "Action steps", "The slots hold"], ["---"] * 4, *rows]
    st.markdown("\n".join(f"| {' | '.join(line)} |" for line in lines))
