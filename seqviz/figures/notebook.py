"""How a batch or a mask shows itself in Jupyter: plain HTML, which needs no script and survives export."""

import base64
import html

from seqviz.core.batch import Batch
from seqviz.core.layout.naming import percent, pluralize
from seqviz.core.masks import Mask
from seqviz.figures.basis import mask_basis
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.picture import edges_for
from seqviz.figures.public import mask_png
from seqviz.figures.views.panes import mask_pane

_SIDE = 320  # of the mask's thumbnail, in pixels


def mask_html(mask: Mask) -> str:
    """Return a thumbnail of the mask, with its size and density beside it."""
    if not mask.length:
        return html.escape(repr(mask))
    source = "data:image/png;base64," + base64.b64encode(mask_png(mask, _SIDE)).decode()
    return _card(source, [f"<b>Mask of {pluralize(mask.length, 'token')}</b>", *_mask_lines(mask)])


def batch_html(batch: Batch) -> str:
    """Return a thumbnail of the first layer's mask, with the batch's token counts and findings beside it."""
    layout, mask = batch.layout, batch.mask()
    pane, edges = mask_pane(layout, mask), edges_for((0, layout.length), _SIDE)
    counts = {modality.label: f" {count:,}" for modality, count in layout.modality_counts.items()}
    legend = [f'<span style="color:{colour}">■</span> {name}{counts.get(name, "")}' for name, colour in pane.legend]
    tokens = pluralize(layout.length, "token")
    if batch.estimated:
        tokens += " (estimated)"
    lines = [
        f"<b>{html.escape(batch.name)}</b>",
        f"{tokens} in {pluralize(layout.sample_count, 'sample')}",
        " ".join(legend),
        *_mask_lines(mask),
        html.escape(mask_basis(batch.layer(0)).replace("`", "")),
        *(f"<b>{finding.severity.title()}:</b> {html.escape(finding.message)}" for finding in batch.findings),
    ]
    return _card(raster.data_uri(pane.paint(edges, edges), pane.palette), lines)


def _mask_lines(mask: Mask) -> list[str]:
    allowed = f"{pluralize(mask.count(), 'allowed pair')}, {percent(mask.count(), mask.length**2)} of all"
    return [allowed, "Rows are queries, and columns are keys."]


def _card(image_uri: str, lines: list[str]) -> str:
    css = f"width:{_SIDE}px;height:{_SIDE}px;flex:none;image-rendering:pixelated;border:1px solid {style.LINE}"
    text = "".join(f'<div style="margin-bottom:6px">{line}</div>' for line in lines)
    picture = f'<img alt="attention mask" style="{css}" src="{image_uri}">'
    return f'<div style="display:flex;gap:16px">{picture}<div>{text}</div></div>'
