"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Device = Annotated[str, typer.Option(help="Where to make tensors: cpu, cuda or cuda:N.")]
Tokenizer = Annotated[str | None, typer.Option(help="A tokenizer.json, its folder or a Hugging Face name.")]
Context = Annotated[
    Path | None, typer.Option(help="A file with the model config that no tensor holds, such as pad_token_id.")
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")]
Variant = Annotated[str | None, typer.Option(help="Use this variant of the config.")]
Layer = Annotated[int, typer.Option(help="The layer whose mask is used.")]
Model = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="A model or training file, whose options win. Repeat it to give several."),
]
Rows = Annotated[str | None, typer.Option(help="Pack these rows of a file of requests or clips, such as 0-3,7.")]
