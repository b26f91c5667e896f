"""`seqviz show`: print a batch as text."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from seqviz.cli import options
from seqviz.formats.numbers import read_numbers


def run(
    file: Annotated[Path, typer.Argument(help="A dump (.pt, .safetensors, .npz, .bin or JSON), or a config.")],
    tokenizer: options.Tokenizer = None,
    context: options.Context = None,
    rows: Annotated[str | None, typer.Option(help="Show only these rows, such as 0-3,7.")] = None,
    color: Annotated[bool | None, typer.Option(help="By default, only in a terminal and without NO_COLOR.")] = None,
) -> None:
    """Print a batch as text, marking its findings and the tokens that have loss."""
    from seqviz.figures.transcripts import transcript
    from seqviz.figures.transcripts.terminal import ASCII_SIGNS

    if color is None:
        color = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    encoding = sys.stdout.encoding or "utf-8"
    signs = {} if encoding.lower().startswith("utf") else ASCII_SIGNS
    first_transcript = transcript(file, tokenizer, context=context, rows=None if rows is None else read_numbers(rows))
    for batch_transcript in first_transcript.siblings():
        for line in batch_transcript.lines(color):
            print(line.translate(signs).encode(encoding, errors="backslashreplace").decode(encoding))
