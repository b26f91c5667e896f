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
from streamlit.delta_generator import DeltaGenerator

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
    """Escape text for anything that reads Markdown: labels, captions and messages. Only `code` keeps its meaning."""
    parts = _CODE.split(" ".join(text.split()))  # prose, code, prose, and so on
    for index in range(0, len(parts), 2):
        # U+2060, the word joiner, is invisible, and breaks up what Streamlit would take for a link or an emoji.
        broken_up = _STILL_SPECIAL.sub("\\1\u2060", parts[index])
        parts[index] = _PUNCTUATION.sub(r"\\\g<0>", broken_up)
    return "".join(parts)


def show_problems(problems: Sequence[str]) -> None:
    if problems:
        st.error("\n\n".join(map(plain, problems)), icon=":material/error:")


@contextmanager
def boundary() -> Iterator[None]:
    """Catch a `SeqvizError` in the block and show it in place, so that the rest of the page is still drawn."""
    try:
        yield
    except SeqvizError as error:
        show_problems(error.problems)


def panel(draw: Callable[P, None]) -> Callable[P, None]:
    """Make a drawing function a Streamlit fragment, so that its widgets rerun it alone and not the whole page.

    Such a rerun skips the page's shell, so the panel shows its errors and updates the address itself.
    """

    @st.fragment
    @wraps(draw)
    def run(*arguments: P.args, **keywords: P.kwargs) -> None:
        space = workspace()
        if space.needs_full_run:
            # A widget of this panel has changed more than the panel, and perhaps the batch among its arguments.
            st.rerun()
        with boundary():
            draw(*arguments, **keywords)
        write_address(space)

    return run


def show_findings(findings: Iterable[Finding], *topics: str) -> None:
    """Draw the findings with these topics, or all of them if no topic is given. The most severe comes first."""
    chosen = [finding for finding in findings if not topics or finding.topic in topics]
    chosen.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    paragraphs = [
        f'<p class="sv-finding sv-{finding.severity}"><b>{finding.severity.title()}</b> '
        f"{message_html(finding.message)} <span>{message_html(finding.fix)}</span></p>"
        for finding in chosen
    ]
    if paragraphs:
        st.html("".join(paragraphs))


def show_figures(figures: Mapping[str, str]) -> None:
    """Draw a row of labelled numbers, such as `{"Allowed pairs": "1,024"}`."""
    cells = (
        f"<div><span>{html.escape(name)}</span><b>{html.escape(value)}</b></div>" for name, value in figures.items()
    )
    st.html(f'<div class="sv-figures">{"".join(cells)}</div>')


def heading(text: str, hint: str = "") -> None:
    st.html(f'<h3 class="sv-heading">{html.escape(text)} <span>{html.escape(hint)}</span></h3>')


def columns_that_stack(widths: Sequence[int], name: str) -> list[DeltaGenerator]:
    """Make columns for wide contents. In a narrow window, style.css puts them one under another."""
    return st.container(key=f"stacking-{name}").columns(widths, gap="medium")


def chart(figure: go.Figure, key: str | None = None, *, toolbar: bool = True, **options: Any) -> Any:
    """Draw a Plotly chart. Without `toolbar`, it keeps only the button that saves an image.

    For a chart that is drawn again as it is zoomed, see viewer.py.
    """
    config = dict(CHART_CONFIG)
    if not toolbar:
        config["modeBarButtons"] = [["toImage"]]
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
    """Write a table as CSV. Text that a spreadsheet would run as a formula gets a leading quote."""
    safe = table.copy()
    for name in safe.columns:
        if pd.api.types.infer_dtype(safe[name]) == "string":
            safe[name] = safe[name].astype(object).str.replace(re.compile(_FORMULA), "'", regex=True)
    return safe.to_csv(index=False).encode(errors="replace")


def download(label: str, make: Callable[[], bytes | str], file_name: str, **options: Any) -> None:
    """Draw a download button. `make` is called for the file's contents only when the button is pressed."""
    st.download_button(label, make, file_name, icon=":material/download:", on_click="ignore", **options)


def listed(values: Ints, most: int = 24) -> str:
    """Format numbers as a Python list, cut short after `most` of them: `[0, 3, 5, …]`."""
    items = [str(value) for value in values[:most].tolist()]
    if len(values) > most:
        items.append("…")
    return f"[{', '.join(items)}]"


def file_stem(name: str) -> str:
    """Make a name safe as a file's name: "Two chats (packed)" gives "two-chats-packed"."""
    return re.sub(r"\W+", "-", name.lower()).strip("-")[:60] or "batch"


def small_table(table: Mapping[str, list[str]]) -> None:
    st.dataframe(pd.DataFrame(table), hide_index=True, height="content", row_height=33)


def script_of(title: str) -> str:
    """Return the script of the page with this title, for `st.page_link` and `st.switch_page`."""
    return "app.py" if title == "Home" else f"pages/{title.replace(' ', '_')}.py"
