"""Writes a transcript's page as HTML. Users' text is always escaped, so markup in it shows as it was written.

The CSS classes are defined in transcript.css. Those of tokens are short, since a page has thousands of them: `w` is
a word, `t` is trained, and `sp`, `nl` and `tb` are a space, a newline and a tab.
"""

from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path

from seqviz.core.display import message_html
from seqviz.core.escaping import visible
from seqviz.core.layout import Finding
from seqviz.figures.transcripts.page import Excerpt, TranscriptPage, Turn, advantage_text
from seqviz.figures.transcripts.pieces import Piece
from seqviz.figures.transcripts.sections import TranscriptSection

CSS = Path(__file__).with_name("transcript.css").read_text(encoding="utf-8")
STYLE = f"<style>{CSS}</style>"
LEGEND = (
    '<div class="svt-legend"><span><b class="w t">Trained</b> tokens are the ones that the loss predicts, each from '
    'the token before it.</span><span><b class="special">&lt;special token&gt;</b></span>'
    '<span><b class="w"><i class="sp"> </i></b> space</span><span><i class="nl"></i> newline</span>'
    '<span><b class="w error">finding</b></span></div>'
)
_BLANKS = {" ": '<i class="sp"> </i>', "\n": '<i class="nl"></i>\n', "\t": '<i class="tb">\t</i>'}


def standalone(page: TranscriptPage, remarks: Iterable[str], findings: Iterable[Finding], footer: Iterable[str]) -> str:
    """Write a page with a legend, `remarks` and `findings` above it, and the sentences of `footer` below it."""

    def paragraph(texts: Iterable[str]) -> str:
        return f'<p class="svt-remark">{_prose(" ".join(texts))}</p>'

    above = f"{paragraph(remarks)}{LEGEND}{''.join(map(_finding, findings))}"
    return f'<div class="svt">{above}<div class="svt-scroll">{page_html(page)}</div>{paragraph(footer)}</div>'


def page_html(page: TranscriptPage) -> str:
    return "".join(_section(section, excerpts, page.marks) for section, excerpts in page.sections)


def _section(section: TranscriptSection, excerpts: Iterable[Excerpt], marks: Mapping[Piece, str]) -> str:
    prompt = "".join(excerpt_html(excerpt, marks) for excerpt in excerpts if excerpt.passage is section.prompt)
    rest = "".join(excerpt_html(excerpt, marks) for excerpt in excerpts if excerpt.passage is not section.prompt)
    title = f"<h4>{escape(section.title)}</h4>" if section.title else ""
    if section.side_by_side:
        css_class = "svt-pair"
    elif section.title:
        css_class = "svt-group"
    else:
        css_class = "svt-rows"
    return f'<section>{title}{prompt}<div class="{css_class}">{rest}</div></section>'


def excerpt_html(excerpt: Excerpt, marks: Mapping[Piece, str]) -> str:
    passage, badge = excerpt.passage, ""
    if passage.side:
        badge = f'<span class="svt-badge {passage.side}">{passage.side}</span>'
    if passage.advantage is not None:
        badge = _advantage_badge(passage.advantage)
    head = f"<header>{badge}<b>{escape(passage.title)}</b><span>{escape(excerpt.summary)}</span></header>"
    turns = "".join(_turn(turn, marks) for turn in excerpt.turns)
    roles = " svt-roles" if any(turn.role for turn in excerpt.turns) else ""
    return f'<article class="{passage.side}{roles}">{head}<div class="svt-turns">{turns}</div></article>'


def _advantage_badge(advantage: float) -> str:
    """A positive advantage takes the colour of a chosen answer, and a negative one that of a rejected answer."""
    css_class = ""
    if advantage > 0:
        css_class = "chosen"
    elif advantage < 0:
        css_class = "rejected"
    return f'<span class="svt-badge {css_class}">{advantage_text(advantage)}</span>'


def _turn(turn: Turn, marks: Mapping[Piece, str]) -> str:
    sample_title = f'<div class="svt-sample">{escape(turn.opens)}</div>' if turn.opens else ""
    text = "".join(_piece(piece, marks) for piece in turn.pieces)
    findings = "".join(map(_finding, turn.findings))
    return (
        f'{sample_title}<div class="svt-turn {turn.role}"><span class="svt-role">{turn.role}</span>'
        f'<div><div class="svt-text">{text}</div>{findings}</div></div>'
    )


def _piece(piece: Piece, marks: Mapping[Piece, str]) -> str:
    classes: list[str] = ["w" if piece.kind == "word" else piece.kind]
    if piece.trained > 0:
        classes.append("t")
    if 0 < piece.trained < 1:
        classes.append("partly")
    if piece.hidden:
        classes.append("hidden")
    if piece in marks:
        classes.append(marks[piece])

    if piece.kind == "word":
        text = "".join(_BLANKS.get(character) or escape(visible(character)) for character in piece.text)
    else:
        text = escape(visible(piece.text.strip("⟨⟩")))
        count = piece.stop - piece.start
        if count > 1 or piece.kind == "run":
            text += f"<small>×{count:,}</small>"
    shade = ""
    if piece.weight is not None:
        classes.append("weighted negative" if piece.weight < 0 else "weighted")
        shade = f' style="--weight:{abs(piece.weight):.2f}"'
    span = f"{piece.start} {piece.stop}"
    return (
        f'<span class="{" ".join(classes)}"{shade} data-tokens="{span}" title="{escape(piece.details)}">{text}</span>'
    )


def _finding(finding: Finding) -> str:
    return (
        f'<p class="svt-finding {finding.severity}"><b>{finding.severity.title()}</b> '
        f"<code>{escape(finding.rule)}</code> {_prose(finding.message)} <span>{_prose(finding.fix)}</span></p>"
    )


def _prose(text: str) -> str:
    return message_html(visible(text))
