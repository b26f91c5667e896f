"""`seqviz diff`: compare two batches."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from seqviz.analysis.compare.changes import Comparison
from seqviz.cli import options
from seqviz.cli.output import print_json, say
from seqviz.formats.opening import pack


def run(
    a: Annotated[Path, typer.Argument(help="A config, or any other file that the app opens.")],
    b: Annotated[Path, typer.Argument(help="Another, or the same one with --variant.")],
    as_json: options.Json = False,
    variant: Annotated[str | None, typer.Option(help="Use this variant of B.")] = None,
    layer: options.Layer = 0,
    tokenizer: options.Tokenizer = None,
    model: options.Model = None,
) -> None:
    """Say what differs between two batches. Exits with 1 if anything does."""
    packed = partial(pack, tokenizer=tokenizer, model=model)
    comparison = Comparison(packed(a), packed(b, variant=variant), layer, layer)
    if as_json:
        print_json(comparison.to_dict())
    else:
        # Comparing may fail, so it is done before anything is printed.
        sentences = comparison.sentences()
        say(f"A: {comparison.a.name}", "bold")
        say(f"B: {comparison.b.name}", "bold")
        for sentence in sentences:
            say(sentence)
    raise typer.Exit(1 if comparison.changes else 0)
