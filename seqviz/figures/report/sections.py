"""One titled part of a report."""

import json
from dataclasses import dataclass
from typing import Any

import plotly.graph_objects as go

from seqviz.figures.kit.picture import Picture


@dataclass(frozen=True)
class ReportSection:
    title: str
    hint: str
    figure: "go.Figure | Picture | None" = None  # a picture is the quicker, since Plotly validates a figure
    html: str = ""  # in which users' text is already escaped

    @property
    def plain_data(self) -> Any:
        if isinstance(self.figure, Picture):
            return {"data": self.figure.data, "layout": self.figure.layout}
        return self.figure and json.loads(self.figure.to_json())
