"""`seqviz scan`: check every batch of a run."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seqviz.cli import options
from seqviz.cli.output import print_findings, print_json, say
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding

if TYPE_CHECKING:
    from seqviz.scanning import Run

_INTERRUPTED = 130  # the shell's exit code for Ctrl-C


def run(
    paths: Annotated[
        list[Path], typer.Argument(help="A folder of dumps or a tokenized dataset; or saved runs, to merge them.")
    ],
    as_json: options.Json = False,
    strict: options.Strict = False,
    context: options.Context = None,
    tokenizer: options.Tokenizer = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The folder to save the run to.")] = None,
    limit: Annotated[int | None, typer.Option(help="Scan only the first batches.")] = None,
    split: Annotated[str | None, typer.Option(help="The dataset's split, such as test; train by default.")] = None,
    batch_size: Annotated[int, typer.Option(help="A dataset's rows to check as one batch.")] = 1,
    workers: Annotated[int | None, typer.Option(help="Divide the work among this many local processes.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Or on this Dask scheduler's workers.")] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="Of a saved run, take only this job.")] = None,
    source: Annotated[
        Path | None, typer.Option(help="The tokenized dataset behind the batches, to find rows that were lost.")
    ] = None,
    ignore: options.Ignore = None,
    severity: options.Severity = None,
    rules: options.Rules = None,
) -> None:
    """Check every batch of a run. Exits with 1 on an error, and otherwise with 2 if something was not checked."""
    # Scanning loads pyarrow, which the other commands should not wait for.
    from seqviz import scanning
    from seqviz.checks.settings import rule_settings
    from seqviz.scanning import frameworks
    from seqviz.scanning.storage import is_run_folder

    if output and any(output.resolve().is_relative_to(path.resolve()) for path in paths):
        raise SeqvizError(f"{output}: this is what is scanned, or in its folder. Choose another folder for the run.")
    is_saved_run = all(map(is_run_folder, paths))
    settings = options.settings_of(ignore, severity, rules)
    if is_saved_run:
        if rules or source:
            raise SeqvizError("--rules and --source need the batches, and this is a saved run. Scan its data again.")
        result = scanning.load(paths[0]) if len(paths) == 1 else scanning.merge(paths)
        if job:
            result = result.job(job)
        if output:
            result.save(output)
        result = result.with_settings(rule_settings(**settings))
    elif job:
        raise SeqvizError("--job chooses among the jobs of a saved run, and this is none. Leave it out.")
    elif len(paths) > 1:
        raise SeqvizError("Only saved runs can be given together. Put dumps or shards in one folder, and give that.")
    else:
        # A scheduler ends a job with SIGTERM, which should keep the result as Ctrl-C does.
        previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            result = scanning.scan(
                paths[0],
                context,
                tokenizer=tokenizer,
                limit=limit,
                output=output,
                split=split,
                batch_size=batch_size,
                workers=workers,
                cluster=cluster,
                share=frameworks.under_torchrun(),
                source=source,
                **settings,
            )
        finally:
            signal.signal(signal.SIGTERM, previous_handler)
        # torchrun ends all ranks as soon as one exits with an error, so none may exit before all are done.
        if frameworks.under_torchrun() and result.tally.finished:
            is_first_rank = result.rank == 0
            result = scanning.merge(frameworks.from_all_ranks(result))
            if not is_first_rank:
                return
    if as_json:
        print_json(result.to_dict())
    else:
        _summarise(result, output, strict)
    raise typer.Exit(_exit_code(result, strict, is_saved_run))


def _exit_code(result: "Run", strict: bool, is_saved_run: bool) -> int:
    """Return 0 if the run passed, 1 if it has a fault, 130 if this scan was interrupted, and 2 for any other gap."""
    if result.passed(strict):
        return 0
    if result.is_faulty(strict):
        return 1
    summary = result.to_dict()
    was_interrupted = not is_saved_run and summary["unfinished_ranks"] and not summary["unreadable"]
    return _INTERRUPTED if was_interrupted else 2


def _summarise(result: "Run", output: Path | None, strict: bool) -> None:
    from seqviz.scanning.storage import holds_other_jobs
    from seqviz.scanning.verdict import figures_line, format_extent, gaps, headline, sample_lines

    summary = result.to_dict()
    say(f"{summary['name']}: {headline(summary, strict)}.", "bold")
    for finding in summary["findings"]:
        message = f"{format_extent(finding, summary)} {finding['message']}"
        print_findings([Finding(finding["rule"], finding["severity"], message, finding["fix"])])
    for line in (figures_line(summary), *sample_lines(summary)):
        say(line)
    for line in gaps(summary):
        say(line, "dim")
    if output:
        say(f"Saved to {output}. Open it with `seqviz app {output}`.")
        if holds_other_jobs(output, [part.origin.job for part in (*result.parts, *result.superseded)]):
            say(f"That folder also holds earlier jobs. `seqviz scan {output}` gives the verdict on the whole folder.")
