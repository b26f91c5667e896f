"""Small pieces that every page uses. All of them show users' text as text."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from seqviz.core.display import message_html
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.layout.findings import SEVERITIES
from seqviz.core.run_lengths import Ints
from seqviz.ui.gallery import sample_named
from seqviz.ui.state.address import write_address
from seqviz.ui.state.workspace import workspace

P = ParamSpec("P")

_CODE = re.compile(r"(`[^`\n]+`)")
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# Streamlit makes links, emoji and arrows of these even when they are escaped.
_STILL_SPECIAL = re.compile(r"(:(?=\S)|www(?=\.)|@|[-<>~](?=[-=>]))", re.IGNORECASE)
_FORMULA = r"^(?=\s*[=+\-@]|[\t\r])"

CHART_CONFIG: dict[str, Any] = {
    "displaylogo": False,
    "showSendToCloud": False,
    "modeBarButtonsToRemove": ["select2d", "lasso2d", "autoScale2d"],
    "toImageButtonOptions": {"format": "png", "filename": "seqviz", "scale": 2},
}


def plain(text: str) -> str:
    """Text for anything that reads Markdown: labels, captions and messages. Only `code` keeps its meaning."""
    parts = _CODE.split(" ".join(text.split()))
    parts[::2] = [_PUNCTUATION.sub(r"\\\g<0>", _STILL_SPECIAL.sub("\\1\u2060", part)) for part in parts[::2]]
    return "".join(parts)


def show_problems(problems: Sequence[str]) -> None:
    if problems:
        st.error("\n\n".join(map(plain, problems)), icon=":material/error:")


@contextmanager
def boundary() -> Iterator[None]:
    """Bad input inside becomes a message in place."""
    try:
        yield
    except SeqvizError as error:
        show_problems(error.problems)


def panel(draw: Callable[P, None]) -> Callable[P, None]:
    """A part of a page that reruns alone, and keeps the address in step."""

    @st.fragment
    @wraps(draw)
    def run(*arguments: P.args, **keywords: P.kwargs) -> None:
        with boundary():
            draw(*arguments, **keywords)
        write_address(workspace())

    return run


def show_findings(findings: Iterable[Finding], *topics: str) -> None:
    """Those with these topics, or all of them; the gravest first."""
    chosen = sorted(
        (f for f in findings if not topics or f.topic in topics), key=lambda f: SEVERITIES.index(f.severity)
    )
    if chosen:
        st.html(
            "".join(
                f'<p class="sv-finding sv-{f.severity}"><b>{f.severity.title()}</b> {message_html(f.message)} '
                f"<span>{message_html(f.fix)}</span></p>"
                for f in chosen
            )
        )


def show_figures(figures: Mapping[str, str]) -> None:
    """A row of labelled numbers."""
    cells = (
        f"<div><span>{html.escape(name)}</span><b>{html.escape(value)}</b></div>" for name, value in figures.items()
    )
    st.html(f'<div class="sv-figures">{"".join(cells)}</div>')


def heading(text: str, hint: str = "") -> None:
    st.html(f'<h3 class="sv-heading">{html.escape(text)} <span>{html.escape(hint)}</span></h3>')


def chart(figure: go.Figure, key: str | None = None, *, toolbar: bool = True, **options: Any) -> Any:
    """An ordinary chart, in the theme's text colour. For one that redraws as it is zoomed, see viewer.py."""
    config = CHART_CONFIG | ({} if toolbar else {"modeBarButtons": [["toImage"]]})
    return st.plotly_chart(figure, key=key, config=config, height=figure.layout.height or "content", **options)


def nothing_here(line: str, sample: str | None) -> None:
    """For a page that has nothing to show of this batch: say so, and offer a sample that suits it, if there is one."""
    st.info(plain(line), icon=":material/info:")
    if sample is None:
        return
    label = f"Open the sample “{plain(sample_named(sample).name)}”"
    if st.button(label, type="primary", key=f"offer-{sample}"):
        workspace().open_sample(sample)
        st.rerun()


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading quote."""
    safe = table.copy()
    for name in safe.columns:
        if pd.api.types.infer_dtype(safe[name]) == "string":
            safe[name] = safe[name].astype(object).str.replace(re.compile(_FORMULA), "'", regex=True)
    return safe.to_csv(index=False).encode(errors="replace")


def download(label: str, make: Callable[[], bytes | str], file_name: str, **options: Any) -> None:
    """The file is made only when the button is pressed."""
    st.download_button(label, make, file_name, icon=":material/download:", on_click="ignore", **options)


def listed(values: Ints, most: int = 24) -> str:
    """As a Python list, cut short."""
    return f"[{', '.join(map(str, values[:most].tolist()))}{', …' * (len(values) > most)}]"


def file_stem(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower()).strip("-")[:60] or "batch"


def small_table(table: Mapping[str, list[str]]) -> None:
    st.dataframe(pd.DataFrame(table), hide_index=True, height="content", row_height=33)


def script_of(title: str) -> str:
    """The page's script, for `st.page_link` and `st.switch_page`."""
    return "app.py" if title == "Home" else f"pages/{title.replace(' ', '_')}.py"
