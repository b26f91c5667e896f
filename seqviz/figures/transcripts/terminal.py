"""Writes a transcript's page as lines for a terminal. Brackets carry all the meaning, and colour only repeats it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from seqviz.core.escaping import visible
from seqviz.core.layout import Finding
from seqviz.figures.transcripts.page import Excerpt, TranscriptPage, Turn, advantage_text
from seqviz.figures.transcripts.pieces import Piece

# For a terminal whose encoding lacks these signs.
ASCII_SIGNS = str.maketrans(
    {"⟦": "[[", "⟧": "]]", "⟪": "{{", "⟫": "}}", "⟨": "<", "⟩": ">", "↵": "\\n", "⇥": "\\t", "␣": "_", "→": "->"}
    | {"│": "|", "─": "-", "·": "-", "×": "x", "−": "-", "“": '"', "”": '"', "…": "..."}
)
_LEGEND = "⟦trained⟧: the loss predicts these tokens, each from the one before it. ⟪finding⟫, ↵ newline, ␣ space."
_COLOURS = {"bold": "1", "dim": "2", "trained": "30;104", "error": "1;31", "warning": "1;33"}
# Our brackets are escaped where they occur in users' text, so that text cannot pose as a mark.
_ESCAPED_BRACKETS = str.maketrans({sign: sign.encode("unicode_escape").decode() for sign in "⟦⟧⟪⟫"})
# Any space but a single one between two words, which is the only kind that a reader can see.
_UNSEEN_SPACE = re.compile(r"(?<![^ \n]) | (?![^ \n])")
_ROLE_WIDTH = 10


def _painted(text: str, look: str, colour: bool) -> str:
    """Escape the text's control characters, then colour it with the style that `look` names in `_COLOURS`."""
    text = visible(text)
    return f"\x1b[{_COLOURS[look]}m{text}\x1b[0m" if colour and look and text else text


def heading(name: str, summary: str, remarks: Iterable[str], colour: bool) -> Iterator[str]:
    yield _painted(f"{name}: {summary}.", "bold", colour)
    yield from (_painted(line, "dim", colour) for line in (_LEGEND, *remarks))


def page_lines(page: TranscriptPage, colour: bool) -> Iterator[str]:
    for section, excerpts in page.sections:
        yield ""
        if section.title:
            yield _painted(section.title, "bold", colour)
        indent = "  " if section.title else ""
        for excerpt in excerpts:
            yield from _excerpt_lines(excerpt, page.marks, indent, colour)


def _excerpt_lines(excerpt: Excerpt, marks: Mapping[Piece, str], indent: str, colour: bool) -> Iterator[str]:
    passage = excerpt.passage
    advantage = "" if passage.advantage is None else advantage_text(passage.advantage)
    title = " · ".join(filter(None, (passage.title, passage.side, advantage)))
    yield f"{indent}{_painted(title, 'bold', colour)}{_painted(f' · {excerpt.summary}', 'dim', colour)}"
    width = _ROLE_WIDTH if any(turn.role for turn in excerpt.turns) else 0
    for turn in excerpt.turns:
        if turn.opens:
            yield _painted(f"{indent}{'':{width}} ─── {turn.opens}", "dim", colour)
        for number, line in enumerate(_text(turn, marks, colour).removesuffix("\n").split("\n")):
            role = turn.role if number == 0 else ""
            yield f"{indent}{_painted(f'{role:>{width}} │', 'dim', colour)} {line}"
        yield from finding_lines(turn.findings, f"{indent}{'':{width}} ! ", colour)


def finding_lines(findings: Iterable[Finding], indent: str, colour: bool) -> Iterator[str]:
    for finding in findings:
        text = visible(f"[{finding.rule}] {finding.message} {finding.fix}".rstrip())
        yield f"{indent}{_painted(finding.severity, finding.severity, colour)} {text}"


def _text(turn: Turn, marks: Mapping[Piece, str], colour: bool) -> str:
    """Write a turn, with brackets around its stretches. They close on every line, so that a line stands alone."""
    texts = [_format_piece(piece) for piece in turn.pieces]
    # Whether a space can be seen depends on the next piece too, so spaces are marked on the whole turn.
    whole = _UNSEEN_SPACE.sub("␣", "".join(texts))
    states = [(piece.trained > 0, piece.hidden, marks.get(piece, "")) for piece in turn.pieces]
    stretches, start = [], 0
    for (trained, hidden, severity), run in groupby(zip(states, texts, strict=True), lambda pair: pair[0]):
        stop = start + sum(len(text) for _, text in run)
        lines = whole[start:stop].replace("\n", "↵\n").split("\n")
        stretches.append("\n".join(_bracketed(line, trained, hidden, severity, colour) for line in lines))
        start = stop
    return "".join(stretches)


def _bracketed(line: str, trained: bool, hidden: bool, severity: str, colour: bool) -> str:
    if not line:
        return line
    look = ""
    if hidden:
        line = f"⟨masked: {line}⟩"
    if trained:
        line, look = f"⟦{line}⟧", "trained"
    if severity:
        line, look = f"⟪{line}⟫", severity
    return _painted(line, look, colour)


def _format_piece(piece: Piece) -> str:
    text = "\n".join(map(visible, piece.text.translate(_ESCAPED_BRACKETS).split("\n")))
    count = piece.stop - piece.start
    if piece.kind == "label":
        return "⟨→" + text.strip("⟨⟩").replace("\n", "↵") + "⟩"
    if piece.kind in ("padding", "run") or (piece.kind != "word" and count > 1):
        return f"⟨{text.strip('⟨⟩')} ×{count:,}⟩"
    return text
