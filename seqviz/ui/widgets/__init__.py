"""Pieces that pages are made of. The basic ones are used as `widgets.chart(…)`."""

from seqviz.ui.widgets.basics import (
    CHART_CONFIG,
    boundary,
    chart,
    csv_bytes,
    download,
    file_stem,
    heading,
    listed,
    nothing_here,
    panel,
    plain,
    script_of,
    show_figures,
    show_findings,
    show_problems,
    small_table,
)
from seqviz.ui.widgets.inputs import bound, problems_of, uploader, wired

__all__ = [
    "CHART_CONFIG",
    "bound",
    "boundary",
    "chart",
    "csv_bytes",
    "download",
    "file_stem",
    "heading",
    "listed",
    "nothing_here",
    "panel",
    "plain",
    "problems_of",
    "script_of",
    "show_figures",
    "show_findings",
    "show_problems",
    "small_table",
    "uploader",
    "wired",
]
