"""`seqviz check`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from seqviz.cli import options
from seqviz.cli.output import print_findings, print_json, say
from seqviz.core.errors import SeqvizError
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.formats.opening import as_batch, make_context, pack, read_context


def run(
    file: Annotated[Path, typer.Argument(help="A dump (.pt, .safetensors, .npz or JSON), or a config.")],
    as_json: options.Json = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    context: Annotated[Path | None, typer.Option(help="Facts that no tensor holds, such as pad_token_id.")] = None,
    against: Annotated[Path | None, typer.Option(help="The config that should give this dump.")] = None,
    tokenizer: options.Tokenizer = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Trace a miniature of the model whose config.json is the context.")
    ] = False,
) -> None:
    """Say what is wrong with a batch. Exits with 1 on an error."""
    from seqviz.checks.against import differences
    from seqviz.checks.doctor import run_rules

    batch = as_batch(file, read_context(context), make_context(tokenizer=tokenizer))
    batch.verified_digest()
    if measure:
        if context is None:
            raise SeqvizError("--measure builds a miniature from the model's config.json. Give it as --context.")
        from seqviz.tracing import trace

        batch = trace(context, batch)
    findings = run_rules(batch)
    different = differences(batch, pack(against, tokenizer=tokenizer)) if against else []
    findings = findings.with_findings([*(each.finding() for each in different), *findings])
    if as_json:
        print_json(findings.to_dict() | ({"differences": [asdict(each) for each in different]} if against else {}))
    else:
        convention = f" (read as {inputs.convention.title})" if (inputs := batch.part(DumpInputs)) else ""
        say(f"{batch.name}{convention}: {findings.summary()}.", "bold")
        if measure:
            say(batch.description)
        print_findings(findings)
        for line in findings.gaps():
            say(line, "dim")
        if against and not different:
            say(f"Every field that the dump has equals what {against.name} gives.")
    raise typer.Exit(0 if findings.passed(strict) else 1)
