"""The app's Audio page: the picture of one row, above tables of the batch's rows and of that row's chunks."""

import pandas as pd
import streamlit as st

from seqviz.core.layout.naming import percent
from seqviz.systems.audio.batch import AudioBatch
from seqviz.systems.audio.collation import Collation, PlannedRow
from seqviz.systems.audio.features import feature_shape, padded_audio_length
from seqviz.systems.audio.figures import STREAMS_SHOWN, WAVEFORMS_SHOWN, audio_figure
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices, script_of

_MAX_TABLE_ROWS = 300
# One more record is made than is shown, so that a table can tell that it was cut off.
_MAX_RECORDS = _MAX_TABLE_ROWS + 1


def audio_page(batch: AudioBatch) -> None:
    plan, space = batch.plan, workspace()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        widgets.show_figures(space.memo("audio-figures", lambda: _summary(plan)))
        batch_row = choices.number("Row", "batch-row", 0, len(batch.layout.row_lens) - 1, 0, width=125)
        row = plan.row_at(batch_row)
        waveforms = choices.window("First waveform", "waveform", len(row.clips_with_waveform), WAVEFORMS_SHOWN)
        streams = choices.window("First stream", "stream", len(row.clips_with_codes), STREAMS_SHOWN)
        if st.button("Open its mask", icon=":material/grid_on:"):
            space.jump((batch_row * plan.width, (batch_row + 1) * plan.width), page="Mask")
            st.switch_page(script_of("Mask"))
        # The key changes when a file has opened, which closes the popover.
        with st.popover("Open a WAV", icon=":material/upload:", key=f"wav-{space.revision}"):
            sound_uploader()

    widgets.heading(f"Row {batch_row:,}", _describe_row(row))
    view = (batch_row, waveforms.start, streams.start)
    widgets.chart(space.memo(("audio", *view), lambda: audio_figure(batch, *view)))
    widgets.show_findings(batch.findings, "layout")
    left, right = widgets.columns_that_stack([1, 1], "audio")
    with left:
        _show_table("Rows", _row_records(plan))
    with right:
        _show_table(f"Chunks of row {batch_row:,}", _chunk_records(row, plan))


def sound_uploader() -> None:
    widgets.uploader("A WAV alone, or an audio config with the WAVs that it names", "audio")


def _summary(plan: Collation) -> dict[str, str]:
    """Return the numbers at the top of the page: the shapes of the outputs, and the encoder's share of padding."""
    summary = {"input_ids": f"{plan.repeats.sum():,} × {plan.width:,}"}
    if plan.chunk_count:
        shape = feature_shape(plan.chunk_count, plan.longest_chunk, plan.options)
        padded_length = padded_audio_length(shape, plan.options)
        real_length = sum(
            row.entry.repeat * int((clip.chunks[:, 1] - clip.chunks[:, 0]).sum()) for row, clip in plan.clips()
        )
        summary["audio_features"] = " × ".join(f"{size:,}" for size in shape)
        summary["Encoder padding"] = percent(padded_length - real_length, padded_length)
    output_clips = [(row, clip) for row, clip in plan.clips() if not clip.is_input]
    if output_clips:
        _, first_clip = output_clips[0]
        columns = sum(row.entry.repeat * clip.stream_width(plan.options) for row, clip in output_clips)
        summary["audio_out_ids"] = f"{len(first_clip.code_matrix):,} × {columns:,}"
    return summary


def _describe_row(row: PlannedRow) -> str:
    """For example, "groups[0].samples[2] · group 0 chosen · reward 0.9"."""
    parts = [row.entry.location]
    if row.entry.role:
        parts.append(row.entry.role)
    if row.entry.sample.reward is not None:
        parts.append(f"reward {row.entry.sample.reward:g}")
    return " · ".join(parts)


def _chunk_records(row: PlannedRow, plan: Collation) -> list[dict[str, object]]:
    return [
        {
            "clip": clip_index,
            "chunk": chunk_index,
            "start": start,
            "end": end,
            "seconds": (end - start) / plan.options.sample_rate,
            "slot": plan.left_padding(row) + int(clip.slots[chunk_index]),
        }
        for clip_index, clip in row.clips_with_waveform[:_MAX_RECORDS]
        for chunk_index, (start, end) in enumerate(clip.chunks[:_MAX_RECORDS].tolist())
    ]


def _row_records(plan: Collation) -> list[dict[str, object]]:
    row_count = min(int(plan.repeats.sum()), _MAX_RECORDS)
    rows = [plan.row_at(batch_row) for batch_row in range(row_count)]
    return [
        {
            "row": batch_row,
            "from": row.entry.location,
            "role": row.entry.role or None,
            "tokens": len(row.ids),
            "clips": len(row.clips),
            "reward": row.entry.sample.reward,
            "group_id": row.entry.sample.group_id,
        }
        for batch_row, row in enumerate(rows)
    ]


def _show_table(title: str, records: list[dict[str, object]]) -> None:
    """Show the first records, without the columns in which every value is None."""
    if not records:
        return
    widgets.heading(title, f"the first {_MAX_TABLE_ROWS}" if len(records) > _MAX_TABLE_ROWS else "")
    table = pd.DataFrame(records[:_MAX_TABLE_ROWS]).dropna(axis="columns", how="all")
    st.dataframe(table, hide_index=True, height=min(300, 38 + 30 * len(table)), row_height=30)
