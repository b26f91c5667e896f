"""An image's flat 2D ids, extrapolated beside interpolated: on its patches, and in the table that they index."""

from dataclasses import replace
from functools import cache

import numpy as np
import plotly.graph_objects as go
from plotly.colors import sample_colorscale, unlabel_rgb

from seqviz.core.run_lengths import Ints
from seqviz.figures.kit import raster, style
from seqviz.figures.kit.frames import UNSEEN
from seqviz.figures.kit.notes import note
from seqviz.figures.kit.picture import Json, Picture, axis_id, axis_key, fixed_legend, legend_entries, token_axis
from seqviz.systems.bagel.flat_ids import IdGrid

_SHADES = 254
_UNUSED, _SHARED = _SHADES, _SHADES + 1
_SIDE, _TOP, _BOTTOM = 210, 52, 52
_DOMAINS = ((0, 0.2), (0.245, 0.445), (0.51, 0.71), (0.755, 0.955))
_MOST_LINES = 128
_PIXELS_A_DIGIT, _LINE = 6.5, 15
_NARROWEST_PANEL = 175  # in a window of 1,280 pixels


def flat_ids_figure(grid: IdGrid) -> go.Figure:
    """Both kinds of id for `grid`. The kind that it names is marked as the one in use."""
    figure: Json = style.base_layout(_TOP + _SIDE + _BOTTOM) | {
        "margin": {"l": 36, "r": 56, "t": _TOP, "b": _BOTTOM, "pad": 0, "autoexpand": False},
        "legend": fixed_legend(-24 / _SIDE),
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
    faulty = False
    for half, name in enumerate(("Extrapolated", "Interpolated")):
        own = replace(grid, interpolate=bool(half))
        uses = own.uses()
        faulty |= any(own.faults())
        panels = (
            (_image(own), own.height, own.width, f"the image's {own.height:,}×{own.width:,} patches"),
            ([_table(own)], own.side, own.side, f"reads {np.count_nonzero(uses):,} of the table's {uses.size:,} ids"),
        )
        for number, (traces, height, width, caption) in enumerate(panels, 2 * half):
            x, y = axis_id("x", number + 1), axis_id("y", number + 1)
            data += [trace | {"xaxis": x, "yaxis": y} for trace in traces]
            figure |= _axes(x, y, height, width, _DOMAINS[number])
            figure["annotations"].append(note(caption, _DOMAINS[number][0], 1, 2, size=12))
        title = f"<b>{name}</b>" + " · this batch" * (own == grid)
        figure["annotations"].append(note(title, _DOMAINS[2 * half][0], 1, 22, size=15))
    legend = [("id not read", style.FAINT)] + [
        ("id shared by several patches, or past the table", style.FAULT)
    ] * faulty
    return Picture(data + legend_entries(legend), figure).figure()


def _image(grid: IdGrid) -> list[Json]:
    """A very large image shows every n-th patch."""
    rows, columns = (np.arange(0, size, -(-size // _MOST_LINES)) for size in (grid.height, grid.width))
    ids, uses = grid.ids(rows, columns), grid.uses().reshape(-1)
    wrong = (ids >= len(uses)) | (uses[ids.clip(max=len(uses) - 1)] > 1)
    cell = _NARROWEST_PANEL / max(grid.height, grid.width)
    gap = int(cell >= 10)
    cells = {"type": "heatmap", "x": columns, "y": rows, "xgap": gap, "ygap": gap}
    hover = "row %{y}, column %{x}: id %{z:,}<extra></extra>"
    red = {"colorscale": [[0, style.FAULT], [1, style.FAULT]], "showscale": False, "hoverinfo": "skip"}
    faults = [cells | red | {"z": np.where(wrong, ids, np.nan)}] * bool(wrong.any())
    return [cells | {"z": ids, "coloraxis": "coloraxis", "hovertemplate": hover}, *faults, _labels(grid, cell)]


def _labels(grid: IdGrid, cell: float) -> Json:
    """Every id where they fit, and else those of evenly spaced patches, each under a dot on its own patch."""
    width = _PIXELS_A_DIGIT * len(str(grid.ids(np.array([grid.height - 1]), np.array([grid.width - 1])).max())) + 4
    every = cell >= max(width, _LINE)
    steps = (1, 1) if every else (int(np.ceil(2.2 * _LINE / cell)), int(np.ceil(1.5 * width / cell)))
    rows, columns = (
        np.arange(min(step // 3, size - 1), size - (size > step) * (step // 3), step)
        for size, step in zip((grid.height, grid.width), steps, strict=True)
    )
    ids, uses = grid.ids(rows, columns).reshape(-1), grid.uses().reshape(-1)
    shades = np.where((ids >= len(uses)) | (uses[ids.clip(max=len(uses) - 1)] > 1), _SHARED, _shade(ids, len(uses)))
    inks = [style.ink(style.hex_colour(_palette()[shade][:3])) for shade in shades.tolist()]
    return {
        "type": "scatter",
        "mode": "text" if every else "markers+text",
        "x": np.tile(columns, len(rows)),
        "y": np.repeat(rows, len(columns)),
        "text": [str(each) for each in ids.tolist()],
        "textposition": "middle center" if every else "bottom center",
        "textfont": {"size": 12, "color": inks},
        "marker": {"size": 3, "color": inks},
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _shade(ids: Ints, count: int) -> Ints:
    return ids * (_SHADES - 1) // max(1, count - 1)


def _table(grid: IdGrid) -> Json:
    uses = grid.uses()
    shade = _shade(np.arange(uses.size).reshape(uses.shape), uses.size)
    codes = np.select([uses == 0, uses > 1], [_UNUSED, _SHARED], shade).astype(np.uint8)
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
    longest, shared = max(height, width), {"constrain": "domain", "fixedrange": True, "ticklen": 3}
    across = token_axis((0, width), 2 * _SIDE * width // longest)
    down = token_axis((0, height), 2 * _SIDE * height // longest, downward=True)
    return {
        axis_key(x): across | shared | {"domain": domain, "anchor": y, "constraintoward": "left"},
        axis_key(y): down | shared | {"anchor": x, "scaleanchor": x, "constraintoward": "top"},
    }
