"""The Audio page: one row's picture, then its chunks and the collator's outputs."""

import pandas as pd
import streamlit as st

from seqviz.core.layout.naming import percent
from seqviz.systems.audio.collation import Collation, Row
from seqviz.systems.audio.features import encoder_samples, feature_shape
from seqviz.systems.audio.figures import STREAMS_SHOWN, WAVEFORMS_SHOWN, audio_figure
from seqviz.systems.audio.laid_out import AudioBatch
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import choices, script_of

_TABLE_ROWS = 300


def audio_page(batch: AudioBatch) -> None:
    plan, space = batch.plan, workspace()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        widgets.show_figures(space.memo("audio-figures", lambda: _figures(plan)))
        number = choices.number("Row", "batch-row", 0, len(batch.layout.row_lens) - 1, 0, width=125)
        row = plan.row(number)
        waveform = choices.window("First waveform", "waveform", len(row.encoded_clips), WAVEFORMS_SHOWN).start
        stream = choices.window("First stream", "stream", len(row.coded_clips), STREAMS_SHOWN).start
        if st.button("Open its mask", icon=":material/grid_on:"):
            space.jump((number * plan.width, (number + 1) * plan.width))
            st.switch_page(script_of("Mask"))
        # A new key closes it once a file has opened.
        with st.popover("Open a WAV", icon=":material/upload:", key=f"wav-{space.revision}"):
            sound_uploader()
    widgets.heading(f"Row {number:,}", _about(row))
    widgets.chart(
        space.memo(("audio", number, waveform, stream), lambda: audio_figure(batch, number, waveform, stream))
    )
    widgets.show_findings(batch.findings, "layout")
    left, right = st.columns(2, gap="medium")
    with left:
        _table("Rows", _rows(plan))
    with right:
        _table(f"Chunks of row {number:,}", _chunks(row, plan))


def sound_uploader() -> None:
    widgets.uploader("A WAV alone, or an audio config with the WAVs that it names", "audio")


def _figures(plan: Collation) -> dict[str, str]:
    figures = {"input_ids": f"{plan.repeats.sum():,} × {plan.width:,}"}
    if plan.chunk_count:
        shape = feature_shape(plan.chunk_count, plan.longest_chunk, plan.options)
        slots = encoder_samples(shape, plan.options)
        heard = sum(
            row.entry.repeat * int(clip.chunks[:, 1].sum() - clip.chunks[:, 0].sum()) for row, clip in plan.clips()
        )
        figures["audio_features"] = " × ".join(f"{extent:,}" for extent in shape)
        figures["Encoder padding"] = percent(slots - heard, slots)
    spoken = [(row, clip) for row, clip in plan.clips() if not clip.is_input]
    if spoken:
        columns = sum(row.entry.repeat * clip.width(plan.options) for row, clip in spoken)
        figures["audio_out_ids"] = f"{len(spoken[0][1].matrix):,} × {columns:,}"
    return figures


def _about(row: Row) -> str:
    sample = row.entry.sample
    reward = "" if sample.reward is None else f"reward {sample.reward:g}"
    return " · ".join(filter(None, [row.entry.place, row.entry.role, reward]))


def _chunks(row: Row, plan: Collation) -> list[dict[str, object]]:
    rate, first = plan.options.sample_rate, plan.first_slot(row)
    return [
        {"clip": number, "chunk": n, "start": start, "end": end, "seconds": (end - start) / rate}
        | {"slot": first + int(clip.slots[n])}
        for number, clip in row.encoded_clips[: _TABLE_ROWS + 1]
        for n, (start, end) in enumerate(clip.chunks[: _TABLE_ROWS + 1].tolist())
    ]


def _rows(plan: Collation) -> list[dict[str, object]]:
    rows = map(plan.row, range(min(int(plan.repeats.sum()), _TABLE_ROWS + 1)))
    return [
        {"row": number, "from": row.entry.place, "role": row.entry.role or None, "tokens": len(row.ids)}
        | {"clips": len(row.clips), "reward": row.entry.sample.reward, "group_id": row.entry.sample.group_id}
        for number, row in enumerate(rows)
    ]


def _table(title: str, records: list[dict[str, object]]) -> None:
    if records:
        widgets.heading(title, f"the first {_TABLE_ROWS}" * (len(records) > _TABLE_ROWS))
        table = pd.DataFrame(records[:_TABLE_ROWS]).dropna(axis="columns", how="all")
        st.dataframe(table, hide_index=True, height=min(300, 38 + 30 * len(table)), row_height=30)
