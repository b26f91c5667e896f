"""One titled figure of a report."""

import json
from dataclasses import dataclass
from typing import Any

import plotly.graph_objects as go


@dataclass(frozen=True)
class Section:
    title: str
    hint: str
    figure: go.Figure

    @property
    def plain_data(self) -> Any:
        return json.loads(self.figure.to_json())
