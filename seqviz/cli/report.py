"""`seqviz report`: write an offline HTML page."""

from pathlib import Path
from typing import Annotated

import typer

from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.modes import modes_named
from seqviz.analysis.compare.overview import compare_modes
from seqviz.checks import check
from seqviz.cli import options
from seqviz.cli.output import say
from seqviz.core.errors import SeqvizError
from seqviz.formats.opening import pack
from seqviz.formats.safe_writing import atomic_write, require_other_file


def run(
    file: Annotated[Path, typer.Argument(help="A config, any other file that the app opens, or a run's folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
    other: Annotated[Path | None, typer.Argument(help="A second file, to compare with the first.")] = None,
    variant: Annotated[str | None, typer.Option(help="Use this variant of the last file.")] = None,
    all_modes: options.AllModes = False,
    mode: options.Modes = None,
    layer: options.Layer = 0,
    tokenizer: options.Tokenizer = None,
) -> None:
    """Write one offline HTML page on a batch or a run, on the difference of two, or on a batch's modes."""
    require_other_file(output, [file, other, Path(tokenizer) if tokenizer else None])
    # Plotly is slow to load, and no other command needs it.
    from seqviz.figures.report import batch_report, comparison_report

    if all_modes or mode:
        from seqviz.figures.report.modes import modes_report

        if other or file.is_dir():
            raise SeqvizError("Modes are those of one batch. Give one file, or leave out --modes and --mode.")
        batch = pack(file, variant=variant, tokenizer=tokenizer)
        page = modes_report(compare_modes(batch, modes_named(batch, () if all_modes else mode or ()), check, layer))
    elif file.is_dir():
        from seqviz.figures.report.runs import run_report
        from seqviz.scanning import load

        page = run_report(load(file), load(other) if other else None)
    elif other:
        last = pack(other, variant=variant, tokenizer=tokenizer)
        page = comparison_report(Comparison(pack(file, tokenizer=tokenizer), last, layer, layer))
    else:
        page = batch_report(pack(file, variant=variant, tokenizer=tokenizer), layer)
    with atomic_write(output) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
    say(f"Wrote {output}.")
