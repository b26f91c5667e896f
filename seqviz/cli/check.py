"""`seqviz check`: say what is wrong with one batch."""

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
    file: Annotated[Path, typer.Argument(help="A dump (.pt, .safetensors, .npz, .bin or JSON), or a config.")],
    as_json: options.Json = False,
    strict: options.Strict = False,
    context: options.Context = None,
    against: Annotated[Path | None, typer.Option(help="The config that should give this dump.")] = None,
    tokenizer: options.Tokenizer = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Trace a miniature of the model whose config.json is the context.")
    ] = False,
    ignore: options.Ignore = None,
    severity: options.Severity = None,
    rules: options.Rules = None,
) -> None:
    """Say what is wrong with a batch. Exits with 1 on an error, and with 2 if the verdict is incomplete."""
    from seqviz.checks.against import differences
    from seqviz.checks.doctor import run_rules
    from seqviz.checks.settings import rule_settings

    settings = rule_settings(**options.settings_of(ignore, severity, rules))
    batch = as_batch(file, read_context(context), make_context(tokenizer=tokenizer))
    batch.verified_digest()  # a batch may show only part of its file; this reads the rest, and refuses it if altered
    if measure:
        if context is None:
            raise SeqvizError("--measure builds a miniature from the model's config.json. Give it as --context.")
        from seqviz.tracing import trace

        batch = trace(context, batch)
    findings = run_rules(batch, settings)
    config_differences = differences(batch, pack(against, tokenizer=tokenizer)) if against else []
    if config_differences:
        with_differences = [*(difference.finding() for difference in config_differences), *findings]
        findings = settings.apply(findings.with_findings(with_differences))
    if as_json:
        result = findings.to_dict()
        if against:
            result["differences"] = [asdict(difference) for difference in config_differences]
        print_json(result)
    else:
        inputs = batch.part(DumpInputs)
        convention = f" (read as {inputs.convention.title})" if inputs else ""
        say(f"{batch.name}{convention}: {findings.summary(strict)}.", "bold")
        if measure:
            say(batch.description)
        print_findings(findings)
        for line in findings.gaps():
            say(line, "dim")
        if against and not config_differences:
            say(f"Every field that the dump has equals what {against.name} gives.")
    raise typer.Exit(findings.exit_code(strict))
