"""`seqviz plan`: pack a whole dataset, and report the fill and the cost."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqviz.cli import options
from seqviz.cli.output import print_json, print_table, say
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.naming import pluralize
from seqviz.core.progress import terminal_progress
from seqviz.formats.safe_writing import atomic_write

if TYPE_CHECKING:
    from seqviz.analysis.planning import Plan

_FORMAT_BY_SUFFIX: dict[str, Any] = {".csv": "csv", ".parquet": "parquet"}


def run(
    file: Annotated[Path, typer.Argument(help="A table, a dataset's folder, or a config.")],
    budget: Annotated[int | None, typer.Option(help="Tokens in a pack. By default the config's, or 74,000.")] = None,
    strategy: Annotated[str, typer.Option(help="padded, sequential, cosmos, bagel, bfd, wrapped or balanced.")] = "bfd",
    ranks: Annotated[int | None, typer.Option(help="Report the idle share on this many ranks.")] = None,
    preset: Annotated[str | None, typer.Option(help="The model to price with; cosmos3-nano by default.")] = None,
    as_json: options.Json = False,
    overflow: Annotated[str, typer.Option(help="For a sample over the budget: drop, truncate or split.")] = "drop",
    max_samples: Annotated[int | None, typer.Option(help="The batch size of padded, or the cap of cosmos.")] = None,
    lookahead: Annotated[int, typer.Option(help="Samples that cosmos sets aside before it closes a pack.")] = 10,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Shuffle the packs before ranks take them.")] = False,
    seed: Annotated[int, typer.Option(help="For balanced and --shuffle.")] = 0,
    compare: Annotated[bool, typer.Option("--compare", help="Show every strategy side by side.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the assignment: .csv or .parquet.")
    ] = None,
    tokenizer: options.Tokenizer = None,
    columns: Annotated[
        str | None, typer.Option(help="The columns to read, such as frames,height,width or length=n.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="The split or sheet, such as test; train by default.")] = None,
    summary_rows: Annotated[
        str,
        typer.Option(help="For rows that may be totals: drop them, keep every row, or auto, which asks if unclear."),
    ] = "auto",
) -> None:
    """Pack a dataset: how full the packs are, what is dropped, and how long ranks wait."""
    # Planning loads pyarrow, which the other commands should not wait for.
    from seqviz.analysis import planning
    from seqviz.analysis.planning.export import table_bytes
    from seqviz.analysis.planning.trials import compare_strategies

    if output and output.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise SeqvizError(f"{output}: the assignment is written as CSV or Parquet. End the name in .csv or .parquet.")
    if output and output.resolve().is_relative_to(file.resolve()):
        raise SeqvizError(
            f"{output}: this is the dataset itself, or in its folder. Choose another path for the assignment."
        )
    # These are any strings here, and `plan` validates them. Its signature names the valid ones, hence the `Any`.
    choices: dict[str, Any] = {"strategy": strategy, "overflow": overflow, "summary_rows": summary_rows}
    with terminal_progress() as progress:
        plan = planning.plan(
            file,
            budget,
            ranks=ranks,
            preset=preset,
            max_samples=max_samples,
            lookahead=lookahead,
            shuffle=shuffle,
            seed=seed,
            tokenizer=tokenizer,
            progress=lambda work, share: progress(share, work),
            columns=columns,
            split=split,
            **choices,
        )
        compared = compare_strategies(plan.dataset, plan.settings, progress) if compare else {}
    if output:
        with atomic_write(output) as temporary:
            temporary.write_bytes(table_bytes(plan.assignment(), _FORMAT_BY_SUFFIX[output.suffix.lower()]))
    if as_json:
        print_json(plan.to_dict() | ({"compared": compared} if compare else {}))
    else:
        _summarise(plan, compared)


def _summarise(plan: "Plan", compared: dict[Any, dict[str, Any]]) -> None:
    from seqviz.analysis.planning.wording import (
        DROPPED,
        NONE,
        format_advice,
        format_columns,
        format_difference,
        format_plan,
    )

    dataset = plan.dataset
    ranks = f" on {pluralize(plan.ranks, 'rank')}" if plan.settings.ranks else ""
    say(f"{dataset.name}: {pluralize(len(dataset), 'sample')}, {pluralize(dataset.tokens, 'token')}", "bold")
    say(f"Packs of {pluralize(plan.budget, 'token')}{ranks}. FLOPs are for one forward pass over all packs.")
    figures_by_strategy = compared or {plan.settings.strategy: plan.to_dict()}
    columns = {strategy: format_plan(figures) for strategy, figures in figures_by_strategy.items()}
    rows = []
    for label in columns[plan.settings.strategy]:
        cells = [column[label] for column in columns.values()]
        if label == DROPPED or any(cell != NONE for cell in cells):
            rows.append([label, *cells])
    print_table(["", *columns], rows)
    if compared:
        say(format_advice(compared, plan.settings.strategy))
    for note in (*format_columns(dataset), *dataset.notes, *format_difference(plan.to_dict())):
        say(note)
