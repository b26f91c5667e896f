"""Printing. Users' text stays text: no markup is read, and no control character reaches the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from seqviz.core.escaping import visible
from seqviz.core.layout import Finding

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}


def printable(text: str) -> str:
    """Make control characters visible, and replace what the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return visible(text).encode(encoding, errors="replace").decode(encoding)


def say(text: str, style: str = "") -> None:
    """Print one line. A newline inside it is shown as a sign, so that a user's text cannot forge another."""
    Console(soft_wrap=True).print(Text(printable(text), style))


def print_json(data: Any) -> None:
    print(json.dumps(data))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A column whose first value is a number is aligned to the right."""
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for number, header in enumerate(headers):
        numeric = bool(rows) and isinstance(rows[0][number], int | float)
        table.add_column(Text(printable(header)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        text = printable(f" [{finding.rule}] {finding.message} {finding.fix}".rstrip())
        Console(soft_wrap=True).print(Text.assemble((finding.severity, _STYLES[finding.severity]), text))
