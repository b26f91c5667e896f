"""`seqviz diff`: compare two batches in detail, or several at a glance."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from seqviz.analysis.compare.changes import Comparison
from seqviz.analysis.compare.modes import modes_named
from seqviz.analysis.compare.overview import METRICS, ModeSummary, Overview, compare_modes
from seqviz.checks import check
from seqviz.cli import options
from seqviz.cli.output import print_json, print_table, say
from seqviz.core.errors import SeqvizError
from seqviz.formats.opening import pack


def run(
    a: Annotated[Path, typer.Argument(help="A config, or any other file that the app opens.")],
    b: Annotated[list[Path] | None, typer.Argument(help="One or more others, or the same one with --variant.")] = None,
    as_json: options.Json = False,
    variant: Annotated[str | None, typer.Option(help="Use this variant of the last file.")] = None,
    all_modes: options.AllModes = False,
    mode: options.Modes = None,
    layer: options.Layer = 0,
    tokenizer: options.Tokenizer = None,
    model: options.Model = None,
) -> None:
    """Say what differs between batches, or between the modes of one. Exits with 1 if anything does."""
    paths, wants_modes = [a, *(b or ())], bool(all_modes or mode)
    if len(paths) == 1 and not wants_modes:
        raise SeqvizError("There is nothing to compare with. Give a second file, or --modes.")
    packed = partial(pack, tokenizer=tokenizer, model=model)
    batches = [*map(packed, paths[:-1]), packed(paths[-1], variant=variant)]
    if len(batches) == 2 and not wants_modes:
        differs = _print_two(Comparison(batches[0], batches[1], layer, layer), as_json)
    else:
        modes = modes_named(batches[0], () if all_modes else mode or ())
        of_first = compare_modes(batches[0], modes if wants_modes else modes[:1], check, layer)
        if of_first.refused and not all_modes:
            raise SeqvizError([f"{name}: {reason}" for name, reason in of_first.refused.items()])
        files = [
            ModeSummary.of(str(path), batch, check, layer) for path, batch in zip(paths[1:], batches[1:], strict=True)
        ]
        differs = _print_several(Overview([*of_first.summaries, *files], of_first.refused), as_json)
    raise typer.Exit(1 if differs else 0)


def _print_two(comparison: Comparison, as_json: bool) -> bool:
    """Print every difference, and return whether there is any."""
    if as_json:
        print_json(comparison.to_dict())
    else:
        # Comparing may fail, so it is done before anything is printed.
        sentences = comparison.sentences()
        say(f"A: {comparison.a.name}", "bold")
        say(f"B: {comparison.b.name}", "bold")
        for sentence in sentences:
            say(sentence)
    return bool(comparison.changes)


def _print_several(overview: Overview, as_json: bool) -> bool:
    """Print a row for each mode, and return whether any differs from the first."""
    first = overview.reference
    subjects: dict[ModeSummary, list[str]] = {first: []}
    for mode in overview.summaries[1:]:
        subjects[mode] = mode.differs_in(first)
    differs = any(subjects.values())
    if as_json:
        modes = [overview.to_dict(mode) | {"differs_in": subjects[mode]} for mode in overview.summaries]
        print_json({"differs": differs, "modes": modes, "refused": overview.refused})
        return differs

    rows = []
    for mode in overview.summaries:
        described = (overview.describe(mode, metric) for metric in METRICS)
        numbers = [f"{text} ({against})" if against not in ("", "same") else text for text, against in described]
        rows.append([mode.name, *numbers, mode.describe_findings()])
    say(first.batch.name, "bold")
    print_table(["Mode", *(metric.label for metric in METRICS), "Findings"], rows)
    for mode in overview.summaries[1:]:
        line = (
            f"{mode.name} differs in {', '.join(subjects[mode])}." if subjects[mode] else f"{mode.name}: no difference."
        )
        if new_findings := mode.findings_not_in(first):
            line += f" New findings: {', '.join(finding.rule for finding in new_findings)}."
        say(line)
    for name, reason in overview.refused.items():
        say(f"{name} is left out. {reason}")
    return differs
