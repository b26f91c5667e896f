"""A chart that is drawn again for every view. The browser owns the viewport (viewer.js); Python draws it.

`st.plotly_chart` cannot do this: it reports neither wheel nor pan, and loses its zoom on new data.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import plotly
import streamlit as st
from streamlit.components.v1 import declare_component

from seqviz.core.masks.mask import Span
from seqviz.figures.kit.picture import Picture
from seqviz.ui.state.session import session_state
from seqviz.ui.state.workspace import workspace
from seqviz.ui.widgets import CHART_CONFIG

_SCRIPT = Path(__file__).with_name("viewer.js").read_text(encoding="utf-8")
_PLOTLY_FOLDER = Path(plotly.__file__).parent / "package_data"
_MIN_PIXELS, _MAX_PIXELS = 240, 4096


def live_chart(
    key: str,
    draw: Callable[[int, int], Picture],
    *,
    width: int,
    on_click: Callable[[int | None, int, int], None] | None = None,
) -> None:
    """Draw a zoomable chart. A gesture moves the workspace's view. Call this inside a `widgets.panel`.

    Args:
        key: The chart's widget key.
        draw: Makes the picture, given the width of the chart's column and the height of the window, in pixels.
        width: The width to draw at until the browser has reported the real one.
        on_click: Called with the clicked row's token (None on a chart without rows), the column's token, and the
            number of the clicked panel.
    """
    space = workspace()
    sizes = st.session_state.setdefault("chart-sizes", {})
    # When the browser sent each chart's latest report. By this, it recognises a picture older than its last gesture.
    report_times = st.session_state.setdefault("chart-reports", {})

    def moved() -> None:
        report = session_state()[key]["view"]
        sizes[key], report_times[key] = tuple(map(int, report["size"])), report["sent"]
        # A report that set out before a jump describes a view that is gone.
        if report["jumps"] == space.jumps and report["columns"]:
            rows, columns = _span(report["rows"]), _span(report["columns"])
            session_state()["last-moved"] = key
            space.look(q=rows or columns, k=columns)

    def clicked() -> None:
        if on_click and (click := session_state()[key]["click"]):
            on_click(click["row"], click["column"], click["panel"])

    size = sizes.get(key, (width, 900))
    picture = draw(*(min(max(side, _MIN_PIXELS), _MAX_PIXELS) for side in size))
    # Declaring a folder as a component is what makes Streamlit serve plotly.js from the installed package.
    served = declare_component("plotly", path=str(_PLOTLY_FOLDER))
    st.components.v2.component("seqviz_viewer", js=_SCRIPT, isolate_styles=False)(
        key=key,
        data={
            "data": picture.data,
            "layout": picture.layout,
            "panels": picture.panels,
            "config": CHART_CONFIG,
            "jumps": space.jumps,
            "follows": st.session_state.get("last-moved", key) != key,
            "heard": report_times.get(key, 0),
            "size": size,
            "library": f"component/{served.name}/plotly.min.js",
        },
        height=picture.layout["height"],
        on_view_change=moved,
        on_click_change=clicked,
    )


def _span(ends: Any) -> Span | None:
    return (int(ends[0]), int(ends[1])) if ends else None
