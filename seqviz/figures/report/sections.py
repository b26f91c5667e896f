"""One titled part of a report."""

import json
from dataclasses import dataclass
from typing import Any

import plotly.graph_objects as go

from seqviz.figures.kit.picture import Picture


@dataclass(frozen=True)
class ReportSection:
    title: str
    hint: str  # a sentence on how to read the section
    figure: "go.Figure | Picture | None" = None  # a Picture is quicker, since Plotly validates a Figure
    html: str = ""  # inserted as it is, so users' text in it must already be escaped

    @property
    def plain_data(self) -> Any:
        """The figure as data that can be written as JSON, or None if the section has no figure."""
        if isinstance(self.figure, Picture):
            return {"data": self.figure.data, "layout": self.figure.layout}
        return self.figure and json.loads(self.figure.to_json())
