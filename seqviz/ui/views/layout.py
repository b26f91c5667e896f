"""The Layout page: tracks, then the splits and tokens in view as tables."""

import numpy as np
import pandas as pd
import streamlit as st

from seqviz.core.batch import Batch
from seqviz.core.layout import Layout
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.summary import LossShare, split_table, token_table
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import offsets
from seqviz.figures.kit.picture import Picture
from seqviz.figures.views.tracks import tracks_picture
from seqviz.figures.views.words import decoder_for, word_of
from seqviz.formats.chat.words import TokenDecoder
from seqviz.formats.storing import tensor_file
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets.navigation import jump_controls
from seqviz.ui.widgets.scales import scale_row
from seqviz.ui.widgets.viewer import live_chart

_TABLE_ROWS = 300
_CSV_ROWS = 2_000_000


def token_summary(layout: Layout) -> dict[str, str]:
    """Return the number of tokens of each modality, and the share with loss, for `widgets.show_figures`."""
    figures = {
        modality.label[0].upper() + modality.label[1:]: f"{count:,}"
        for modality, count in layout.modality_counts.items()
    }
    return figures | {"With loss": str(LossShare.of(layout)) if layout.loss_is_known else "unknown"}


@widgets.panel
def layout_panel(batch: Batch) -> None:
    layout, space = batch.layout, workspace()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        widgets.show_figures(token_summary(layout))
        jump_controls(layout)
    by_segment = scale_row(layout)

    def draw(width: int, _: int) -> Picture:
        span = space.view.spans(layout.length)[1]
        return tracks_picture(
            [layout], span, width, marked=space.marked, by_segment=by_segment, decoders=[decoder_for(batch)]
        )

    live_chart("tracks", draw, width=1150, on_click=lambda _, token, __: space.look(query=token, key=None))
    widgets.show_findings(batch.findings, "layout")
    span = space.view.spans(layout.length)[1]
    left, right = widgets.columns_that_stack([2, 3], "tables")
    with left:
        _splits_table(layout, span)
    with right:
        _tokens_table(batch, span)


def _splits_table(layout: Layout, span: Span) -> None:
    splits = layout.splits
    # An empty split at either end of the batch counts as in view when the view reaches that end.
    first = int(np.searchsorted(splits.start + splits.length, span[0], side="left" if span[0] == 0 else "right"))
    last = int(np.searchsorted(splits.start, span[1], side="right" if span[1] == layout.length else "left"))
    shown = f", the first {_TABLE_ROWS} shown" if last - first > _TABLE_ROWS else ""
    widgets.heading("Splits in view", f"{last - first:,} of {len(splits):,}{shown}")
    table = _without_empty_columns(pd.DataFrame(split_table(layout, np.arange(first, min(last, first + _TABLE_ROWS)))))
    st.dataframe(table, hide_index=True, height=min(300, 38 + 33 * len(table)), row_height=33)
    lines = (
        f"{name} = {widgets.listed(offsets(lengths))}"
        for name, lengths in (("cu_seqlens_by_document", layout.document_lens), ("cu_seqlens_by_split", splits.length))
    )
    st.code("\n".join(lines), language="python", wrap_lines=True)


def _tokens_table(batch: Batch, span: Span) -> None:
    start, stop = span
    shown = f", the first {_TABLE_ROWS} shown" if stop - start > _TABLE_ROWS else ""
    widgets.heading("Tokens in view", f"{start:,} to {stop - 1:,}{shown}")
    table = _without_empty_columns(_token_frame(batch, start, min(stop, start + _TABLE_ROWS)))
    st.dataframe(table, hide_index=True, height=300, row_height=30, placeholder="")
    stem, last = widgets.file_stem(batch.name), min(stop, start + _CSV_ROWS)
    with st.container(horizontal=True):
        widgets.download(
            f"CSV of {'the first ' if last < stop else ''}{pluralize(last - start, 'token')}",
            lambda: widgets.csv_bytes(_without_empty_columns(_token_frame(batch, start, last))),
            f"{stem}-tokens.csv",
        )
        widgets.download(
            f"Tensors made on {batch.context.device}",
            lambda: tensor_file(batch),
            f"{stem}.safetensors",
        )


def _token_frame(batch: Batch, start: int, stop: int) -> pd.DataFrame:
    """Build the table of tokens `start` to `stop`. With a tokenizer, it also has each token's and label's word."""
    table = pd.DataFrame(token_table(batch.layout, start, stop, positions=batch.position_basis != "assumed"))
    integer_columns = [name for name in table if pd.api.types.infer_dtype(table[name]) == "integer"]
    table = table.astype(dict.fromkeys(integer_columns, "Int64"))
    if (words := TokenDecoder.of(batch)) and (decode := decoder_for(batch)):
        tokens = np.arange(start, stop)
        token_words = decode(tokens)
        labels = batch.layout.token_labels(batch.layout.tokens(tokens)).tolist()
        targets = [word_of(words, label) if word else "" for word, label in zip(token_words, labels, strict=True)]
        table.insert(1, "word", token_words)
        table.insert(list(table).index("label") + 1, "label's word", targets)
    return table


def _without_empty_columns(table: pd.DataFrame) -> pd.DataFrame:
    return table[[name for name in table if (table[name].notna() & (table[name] != "")).any()]]
