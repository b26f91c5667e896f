"""A page as HTML. Users' text is only ever escaped text, so markup in it reads as it was written."""

from collections.abc import Iterable, Iterator, Mapping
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


def standalone(page: TranscriptPage, remarks: Iterable[str], findings: Iterable[Finding], last: Iterable[str]) -> str:
    def lines(texts: Iterable[str]) -> str:
        return f'<p class="svt-remark">{_prose(" ".join(texts))}</p>'

    above = f"{lines(remarks)}{LEGEND}{''.join(map(_finding, findings))}"
    return f'<div class="svt">{above}<div class="svt-scroll">{page_html(page)}</div>{lines(last)}</div>'


def page_html(page: TranscriptPage) -> str:
    return "".join(_section(section, excerpts, page.marks) for section, excerpts in page.sections)


def _section(section: TranscriptSection, excerpts: Iterable[Excerpt], marks: Mapping[Piece, str]) -> str:
    prompt = "".join(excerpt_html(each, marks) for each in excerpts if each.passage is section.prompt)
    rest = "".join(excerpt_html(each, marks) for each in excerpts if each.passage is not section.prompt)
    title = f"<h4>{escape(section.title)}</h4>" if section.title else ""
    look = "svt-pair" if section.side_by_side else "svt-group" if section.title else "svt-rows"
    return f'<section>{title}{prompt}<div class="{look}">{rest}</div></section>'


def excerpt_html(excerpt: Excerpt, marks: Mapping[Piece, str]) -> str:
    passage, badge = excerpt.passage, ""
    if passage.side:
        badge = f'<span class="svt-badge {passage.side}">{passage.side}</span>'
    if (advantage := passage.advantage) is not None:
        sign = "chosen" if advantage > 0 else "rejected" if advantage < 0 else ""
        badge = f'<span class="svt-badge {sign}">{advantage_text(advantage)}</span>'
    head = f"<header>{badge}<b>{escape(passage.title)}</b><span>{escape(excerpt.summary)}</span></header>"
    turns = "".join(_turn(turn, marks) for turn in excerpt.turns)
    roles = " svt-roles" * any(turn.role for turn in excerpt.turns)
    return f'<article class="{passage.side}{roles}">{head}<div class="svt-turns">{turns}</div></article>'


def _turn(turn: Turn, marks: Mapping[Piece, str]) -> str:
    opens = f'<div class="svt-sample">{escape(turn.opens)}</div>' if turn.opens else ""
    text = "".join(_pieces(turn.pieces, marks))
    findings = "".join(map(_finding, turn.findings))
    return (
        f'{opens}<div class="svt-turn {turn.role}"><span class="svt-role">{turn.role}</span>'
        f'<div><div class="svt-text">{text}</div>{findings}</div></div>'
    )


def _pieces(pieces: Iterable[Piece], marks: Mapping[Piece, str]) -> Iterator[str]:
    for piece in pieces:
        trained = " t" * (piece.trained > 0) + " partly" * (0 < piece.trained < 1)
        look = f"{'w' if piece.kind == 'word' else piece.kind}{trained}{' hidden' * piece.hidden}"
        look += f" {marks[piece]}" if piece in marks else ""
        if piece.kind == "word":
            text = "".join(_BLANKS.get(each) or escape(visible(each)) for each in piece.text)
        else:
            text = escape(visible(piece.text.strip("⟨⟩")))
            text += f"<small>×{piece.stop - piece.start:,}</small>" * (
                piece.stop - piece.start > 1 or piece.kind == "run"
            )
        span = f"{piece.start} {piece.stop}"
        yield f'<span class="{look}" data-tokens="{span}" title="{escape(piece.details)}">{text}</span>'


def _finding(finding: Finding) -> str:
    return (
        f'<p class="svt-finding {finding.severity}"><b>{finding.severity.title()}</b> '
        f"<code>{escape(finding.rule)}</code> {_prose(finding.message)} <span>{_prose(finding.fix)}</span></p>"
    )


def _prose(text: str) -> str:
    return message_html(visible(text))
