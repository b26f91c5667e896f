"""`seqviz pack`: pack a batch, and summarise it or write its tensors."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import typer

from seqviz.cli import options
from seqviz.cli.output import print_findings, print_json, print_table, say
from seqviz.core import limits
from seqviz.core.batch import Batch
from seqviz.core.layout.naming import percent, pluralize
from seqviz.core.layout.summary import sample_table
from seqviz.core.registry import ExtensionPoint
from seqviz.formats.numbers import read_numbers
from seqviz.formats.opening import pack
from seqviz.formats.safe_writing import atomic_write, require_other_file
from seqviz.formats.storing import tensor_file

_MOST_ROWS = 40

SUMMARIES = ExtensionPoint[Callable[[Batch], Iterable[tuple[str, bool]]]]("pack.summaries")
"""Each gives lines to print after the summary of the batch, and whether each line is a heading."""


def run(
    file: Annotated[Path, typer.Argument(help="A config, or any other file that the app opens.")],
    as_json: options.Json = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write the tensors as safetensors.")] = None,
    variant: options.Variant = None,
    tokenizer: options.Tokenizer = None,
    model: options.Model = None,
    rows: options.Rows = None,
    device: options.Device = "cpu",
) -> None:
    """Pack a batch and summarise it."""
    if output:
        require_other_file(output, [file, *(model or ()), Path(tokenizer) if tokenizer else None])
    numbers = None if rows is None else read_numbers(rows)
    batch = pack(file, device, variant=variant, tokenizer=tokenizer, model=model, rows=numbers)
    remedy = "Pack fewer samples, or use the tensors in Python."
    if output:
        limits.require_within(batch.layout.length, limits.SAVED_TOKENS, "tokens in a file", remedy)
    if as_json:
        limits.require_within(batch.layout.length, limits.JSON_TOKENS, "tokens as JSON", remedy)
    if output:
        with atomic_write(output) as temporary:
            temporary.write_bytes(tensor_file(batch))
    if as_json:
        print_json(batch.to_dict())
    else:
        _summarise(batch)
        for summary_lines in SUMMARIES.contributions():
            for line, is_heading in summary_lines(batch):
                say(line, "bold" if is_heading else "")


def _summarise(batch: Batch) -> None:
    layout = batch.layout
    estimated = " (estimated)" if batch.estimated else ""
    say(
        f"{batch.name}: {pluralize(layout.length, 'token')}{estimated} in {pluralize(layout.sample_count, 'sample')}",
        "bold",
    )
    columns = sample_table(layout, _MOST_ROWS)
    print_table(list(columns), zip(*columns.values(), strict=True))
    if layout.sample_count > _MOST_ROWS:
        say(f"… and {pluralize(layout.sample_count - _MOST_ROWS, 'more sample')}.")
    by_modality = ", ".join(f"{count:,} {modality.label}" for modality, count in layout.modality_counts.items())
    say(f"Tokens: {by_modality}.")
    applied, declared = batch.mask().count(), batch.declared_mask().count()
    differs = f"; the declared mask allows {declared:,}" if applied != declared else ""
    say(f"Layer 0 allows {pluralize(applied, 'pair')} ({percent(applied, layout.length**2)} of N²){differs}.")
    print_findings(batch.findings)
