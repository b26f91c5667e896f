"""The figure of an image's flat 2D ids.

It has four panels: the image's patches and the table of embeddings, first for extrapolated ids and then for
interpolated ones. An id has the same colour in all of them.
"""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import plotly.graph_objects as go
from plotly.colors import sample_colorscale, unlabel_rgb

from seqviz.core.run_lengths import Bools, Ints
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.frames import UNSEEN
from seqviz.figures.kit.notes import note
from seqviz.figures.kit.picture import Json, Picture, axis_id, axis_key, fixed_legend, legend_entries, token_axis
from seqviz.systems.bagel.flat_ids import IdGrid

# The table is an image with a palette of 256 colours: the shades of the ids, and then two for special entries.
_SHADES = 254
_UNUSED_COLOUR, _FAULT_COLOUR = _SHADES, _SHADES + 1

_PANEL_DOMAINS = ((0, 0.2), (0.245, 0.445), (0.51, 0.71), (0.755, 0.955))  # as fractions of the figure's width
_MAX_CELLS_PER_SIDE = 128

# Sizes in pixels.
_PANEL_HEIGHT, _TOP_MARGIN, _BOTTOM_MARGIN = 210, 52, 52
_DIGIT_WIDTH, _LINE_HEIGHT = 6.5, 15
_NARROWEST_PANEL = 175  # in a window that is 1,280 pixels wide


def flat_ids_figure(grid: IdGrid) -> go.Figure:
    """Draw both kinds of id for an image. The kind that `grid.interpolate` selects is titled "this batch"."""
    figure: Json = style.base_layout(_TOP_MARGIN + _PANEL_HEIGHT + _BOTTOM_MARGIN) | {
        "margin": {"l": 36, "r": 56, "t": _TOP_MARGIN, "b": _BOTTOM_MARGIN, "pad": 0, "autoexpand": False},
        "legend": fixed_legend(-24 / _PANEL_HEIGHT),
        "showlegend": True,
        "annotations": [],
        "coloraxis": {
            "colorscale": style.SEQUENTIAL,
            "cmin": 0,
            "cmax": max(1, grid.side**2 - 1),
            "colorbar": {"title": {"text": "id"}, "thickness": 10, "x": 0.97, "tickformat": ",d", "outlinewidth": 0},
        },
    }
    data: list[Json] = []
    has_faults = False
    for first_panel, name, interpolate in ((0, "Extrapolated", False), (2, "Interpolated", True)):
        variant = replace(grid, interpolate=interpolate)
        uses = variant.uses()
        has_faults |= any(variant.faults())
        image_caption = f"{grid.height:,}×{grid.width:,} patches"
        table_caption = f"reads {np.count_nonzero(uses):,} of {uses.size:,} ids"
        panels = (
            (_image_traces(variant), grid.height, grid.width, image_caption),
            ([_table_trace(variant)], grid.side, grid.side, table_caption),
        )
        for panel, (traces, height, width, caption) in enumerate(panels, first_panel):
            x, y = axis_id("x", panel + 1), axis_id("y", panel + 1)
            data += [trace | {"xaxis": x, "yaxis": y} for trace in traces]
            figure |= _axes(x, y, height, width, _PANEL_DOMAINS[panel])
            figure["annotations"].append(note(caption, _PANEL_DOMAINS[panel][0], 1, 2, size=12))
        title = f"<b>{name}</b>"
        if variant == grid:
            title += " · this batch"
        figure["annotations"].append(note(title, _PANEL_DOMAINS[first_panel][0], 1, 22, size=15))

    legend = [("id not read", style.FAINT)]
    if has_faults:
        legend.append(("id shared by several patches, or past the table", style.FAULT))
    return Picture(data + legend_entries(legend), figure).figure()


def _image_traces(grid: IdGrid) -> list[Json]:
    """Colour the image's patches by id, and faulty ones red. A very large image shows only every n-th patch."""
    rows, columns = (np.arange(0, size, math.ceil(size / _MAX_CELLS_PER_SIDE)) for size in (grid.height, grid.width))
    ids = grid.ids(rows, columns)
    cell_pixels = _NARROWEST_PANEL / max(grid.height, grid.width)
    gap = 1 if cell_pixels >= 10 else 0
    heatmap = {"type": "heatmap", "x": columns, "y": rows, "xgap": gap, "ygap": gap}
    hover = "row %{y}, column %{x}: id %{z:,}<extra></extra>"
    traces: list[Json] = [heatmap | {"z": ids, "coloraxis": "coloraxis", "hovertemplate": hover}]
    faulty = _is_faulty(grid, ids)
    if faulty.any():
        red = {"colorscale": [[0, style.FAULT], [1, style.FAULT]], "showscale": False, "hoverinfo": "skip"}
        traces.append(heatmap | red | {"z": np.where(faulty, ids, np.nan)})
    traces.append(_label_trace(grid, cell_pixels))
    return traces


def _is_faulty(grid: IdGrid, ids: Ints) -> Bools:
    """Flag the ids that are past the table's end, or that several patches share."""
    uses = grid.uses().reshape(-1)
    return (ids >= len(uses)) | (uses[ids.clip(max=len(uses) - 1)] > 1)


def _labelled_lines(size: int, step: int) -> Ints:
    """Choose every `step`-th row or column, keeping a third of a step from the edges so that labels are not cut."""
    margin = step // 3
    stop = size - margin if size > step else size
    return np.arange(min(margin, size - 1), stop, step)


def _label_trace(grid: IdGrid, cell_pixels: float) -> Json:
    """Write each patch's id on it. If they do not fit, label evenly spaced patches, and mark those with a dot."""
    largest_id = grid.ids(np.array([grid.height - 1]), np.array([grid.width - 1])).max()
    label_width = _DIGIT_WIDTH * len(str(largest_id)) + 4
    all_fit = cell_pixels >= max(label_width, _LINE_HEIGHT)
    row_step = column_step = 1
    if not all_fit:
        row_step = math.ceil(2.2 * _LINE_HEIGHT / cell_pixels)
        column_step = math.ceil(1.5 * label_width / cell_pixels)
    rows, columns = _labelled_lines(grid.height, row_step), _labelled_lines(grid.width, column_step)
    ids = grid.ids(rows, columns).reshape(-1)
    backgrounds = np.where(_is_faulty(grid, ids), _FAULT_COLOUR, _shade(ids, grid.side**2))
    inks = [style.ink(style.hex_colour(_palette()[background][:3])) for background in backgrounds.tolist()]
    return {
        "type": "scatter",
        "mode": "text" if all_fit else "markers+text",
        "x": np.tile(columns, len(rows)),
        "y": np.repeat(rows, len(columns)),
        "text": [str(patch_id) for patch_id in ids.tolist()],
        "textposition": "middle center" if all_fit else "bottom center",
        "textfont": {"size": 12, "color": inks},
        "marker": {"size": 3, "color": inks},
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _shade(ids: Ints, table_size: int) -> Ints:
    """Convert ids to indexes into the palette."""
    return ids * (_SHADES - 1) // max(1, table_size - 1)


def _table_trace(grid: IdGrid) -> Json:
    """Colour the entries of the table that the image reads."""
    uses = grid.uses()
    shade = _shade(np.arange(uses.size).reshape(uses.shape), uses.size)
    codes = np.select([uses == 0, uses > 1], [_UNUSED_COLOUR, _FAULT_COLOUR], shade).astype(np.uint8)
    return raster.image_trace(codes, _palette(), (0, grid.side), (0, grid.side))


@cache
def _palette() -> list[raster.Colour]:
    scale = map(unlabel_rgb, sample_colorscale(style.SEQUENTIAL, _SHADES))
    return [
        *((int(red), int(green), int(blue), 255) for red, green, blue in scale),
        UNSEEN,
        (*style.rgb(style.FAULT), 255),
    ]


def _axes(x: str, y: str, height: int, width: int, domain: tuple[float, float]) -> Json:
    """Set up one panel's axes, with square cells and the origin at the top left."""
    longest = max(height, width)
    shared = {"constrain": "domain", "fixedrange": True, "ticklen": 3}
    across = token_axis((0, width), 2 * _PANEL_HEIGHT * width // longest)
    down = token_axis((0, height), 2 * _PANEL_HEIGHT * height // longest, downward=True)
    return {
        axis_key(x): across | shared | {"domain": domain, "anchor": y, "constraintoward": "left"},
        axis_key(y): down | shared | {"anchor": x, "scaleanchor": x, "constraintoward": "top"},
    }
