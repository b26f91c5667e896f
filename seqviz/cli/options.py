"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from seqviz.core.errors import SeqvizError
from seqviz.core.validation.fields import display_value

Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Device = Annotated[str, typer.Option(help="Where to make tensors: cpu, cuda or cuda:N.")]
Tokenizer = Annotated[str | None, typer.Option(help="A tokenizer.json, its folder or a Hugging Face name.")]
Context = Annotated[
    Path | None, typer.Option(help="A file with the model config that no tensor holds, such as pad_token_id.")
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")]
Variant = Annotated[str | None, typer.Option(help="Use this variant of the config.")]
AllModes = Annotated[bool, typer.Option("--modes", help="Compare the first file with every mode that applies to it.")]
Modes = Annotated[list[str] | None, typer.Option("--mode", help="Compare it with this mode. Give it once for each.")]
Layer = Annotated[int, typer.Option(help="The layer whose mask is used.")]
Model = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="A model or training file, whose options win. Repeat it to give several."),
]
Rows = Annotated[str | None, typer.Option(help="Pack these rows of a file of requests or clips, such as 0-3,7.")]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="RULE", help="Do not count this rule. Repeat it, or give a,b for several.")
]
Severity = Annotated[
    list[str] | None, typer.Option(metavar="RULE=LEVEL", help="Give a rule the severity error, warning or note.")
]
Rules = Annotated[list[str] | None, typer.Option(metavar="MODULE", help="Also run the rules in this Python module.")]


def settings_of(ignore: list[str] | None, severity: list[str] | None, rules: list[str] | None) -> dict[str, Any]:
    """Turn `--ignore`, `--severity` and `--rules` into the arguments that `check` and `scan` take."""

    def items(values: list[str] | None) -> list[str]:
        return [item.strip() for value in values or () for item in value.split(",") if item.strip()]

    severities = {}
    for item in items(severity):
        rule, equals, level = item.partition("=")
        if not equals:
            raise SeqvizError(f"--severity: {display_value(item)} will not do. Write it like double-bos=error.")
        severities[rule.strip()] = level.strip()
    return {"ignore": items(ignore), "severities": severities, "rules": items(rules)}
