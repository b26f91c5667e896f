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
_SMALLEST, _LARGEST = 240, 4096


def live_chart(
    key: str,
    draw: Callable[[int, int], Picture],
    *,
    width: int,
    on_click: Callable[[int | None, int, int], None] | None = None,
) -> None:
    """Call this inside a `widgets.panel`.

    `draw` gets the width of the chart's column and the height of the window; `width` is the first guess.
    A gesture moves the workspace's view. `on_click` gets the row, the column and the panel's number.
    """
    space = workspace()
    sizes, heard = (st.session_state.setdefault(name, {}) for name in ("chart-sizes", "chart-reports"))

    def moved() -> None:
        report = session_state()[key]["view"]
        sizes[key], heard[key] = tuple(map(int, report["size"])), report["sent"]
        # A report that set out before a jump describes a view that is gone.
        if report["jumps"] == space.jumps and report["columns"]:
            rows, columns = _span(report["rows"]), _span(report["columns"])
            session_state()["last-moved"] = key
            space.look(q=rows or columns, k=columns)

    def clicked() -> None:
        if on_click and (click := session_state()[key]["click"]):
            on_click(click["row"], click["column"], click["panel"])

    size = sizes.get(key, (width, 900))
    picture = draw(*(min(max(side, _SMALLEST), _LARGEST) for side in size))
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
            "heard": heard.get(key, 0),
            "size": size,
            "library": f"component/{served.name}/plotly.min.js",
        },
        height=picture.layout["height"],
        on_view_change=moved,
        on_click_change=clicked,
    )


def _span(ends: Any) -> Span | None:
    return (int(ends[0]), int(ends[1])) if ends else None
