"""A page as lines for a terminal. Brackets carry all the meaning, so colour only adds to it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from seqviz.core.escaping import visible
from seqviz.core.layout import Finding
from seqviz.figures.transcripts.page import Excerpt, TranscriptPage, Turn, advantage_text
from seqviz.figures.transcripts.pieces import Piece

ASCII_SIGNS = str.maketrans(
    {"⟦": "[[", "⟧": "]]", "⟪": "{{", "⟫": "}}", "⟨": "<", "⟩": ">", "↵": "\\n", "⇥": "\\t", "␣": "_", "→": "->"}
    | {"│": "|", "─": "-", "·": "-", "×": "x", "−": "-", "“": '"', "”": '"', "…": "..."}
)
_LEGEND = "⟦trained⟧: the loss predicts these tokens, each from the one before it. ⟪finding⟫, ↵ newline, ␣ space."
_COLOURS = {"bold": "1", "dim": "2", "trained": "30;104", "error": "1;31", "warning": "1;33"}
_OWN_SIGNS = str.maketrans({sign: sign.encode("unicode_escape").decode() for sign in "⟦⟧⟪⟫"})
# One space between two words is plain to see.
_UNSEEN_SPACE = re.compile(r"(?<![^ \n]) | (?![^ \n])")
_GUTTER = 10


def _painted(text: str, look: str, colour: bool) -> str:
    """The only control characters in the result are those of the colour."""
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
        for excerpt in excerpts:
            yield from _excerpt_lines(excerpt, page.marks, "  " * bool(section.title), colour)


def _excerpt_lines(excerpt: Excerpt, marks: Mapping[Piece, str], indent: str, colour: bool) -> Iterator[str]:
    passage = excerpt.passage
    advantage = "" if passage.advantage is None else advantage_text(passage.advantage)
    title = " · ".join(filter(None, (passage.title, passage.side, advantage)))
    yield f"{indent}{_painted(title, 'bold', colour)}{_painted(f' · {excerpt.summary}', 'dim', colour)}"
    width = _GUTTER * any(turn.role for turn in excerpt.turns)
    for turn in excerpt.turns:
        if turn.opens:
            yield _painted(f"{indent}{'':{width}} ─── {turn.opens}", "dim", colour)
        for number, line in enumerate(_text(turn, marks, colour).removesuffix("\n").split("\n")):
            yield f"{indent}{_painted(f'{turn.role * (not number):>{width}} │', 'dim', colour)} {line}"
        yield from finding_lines(turn.findings, f"{indent}{'':{width}} ! ", colour)


def finding_lines(findings: Iterable[Finding], indent: str, colour: bool) -> Iterator[str]:
    for each in findings:
        text = visible(f"[{each.rule}] {each.message} {each.fix}".rstrip())
        yield f"{indent}{_painted(each.severity, each.severity, colour)} {text}"


def _text(turn: Turn, marks: Mapping[Piece, str], colour: bool) -> str:
    """Brackets close at the end of every line, so that each line reads on its own."""
    texts = [_spelt(piece) for piece in turn.pieces]
    letters = iter(_UNSEEN_SPACE.sub("␣", "".join(texts)))
    looks = [(piece.trained > 0, piece.hidden, marks.get(piece, "")) for piece in turn.pieces]
    parts = []
    for (trained, hidden, mark), run in groupby(zip(looks, texts, strict=True), lambda each: each[0]):
        text = "".join(next(letters) for _, own in run for _ in own)
        for line in text.replace("\n", "↵\n").split("\n"):
            line = f"⟨masked: {line}⟩" if hidden and line else line
            line = f"⟦{line}⟧" if trained and line else line
            parts += [_painted(f"⟪{line}⟫" if mark and line else line, mark or "trained" * trained, colour), "\n"]
        parts.pop()
    return "".join(parts)


def _spelt(piece: Piece) -> str:
    text = "\n".join(map(visible, piece.text.translate(_OWN_SIGNS).split("\n")))
    count = piece.stop - piece.start
    if piece.kind == "label":
        return "⟨→" + text.strip("⟨⟩").replace("\n", "↵") + "⟩"
    if piece.kind in ("padding", "run") or (piece.kind != "word" and count > 1):
        return f"⟨{text.strip('⟨⟩')} ×{count:,}⟩"
    return text
