"""From files to batches."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from seqviz.config.config import Config
from seqviz.config.text import Tokenizer
from seqviz.devices import resolve_device
from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.packers.batch import Batch, Context
from seqviz.packers.registry import config_of, pack_config

PathLike = str | os.PathLike[str]


# Modules of seqviz.inputs with `recognises(file) -> bool` and `open_file(file, context) -> Batch`.
# They are asked in this order, so binary formats come first. What none recognises is read as a config.
_FORMATS = ("wav", "token_rows", "dumps")


@dataclass(frozen=True)
class Opened:
    batches: tuple[Batch, ...]
    problems: tuple[str, ...]
    context: Context  # with the tokenizer and attachments that came among the files


def open_file(file: File, context: Context) -> Batch:
    for name in _FORMATS:
        if find_spec(f"seqviz.inputs.{name}") is None:  # TEMPORARY
            continue
        reader = import_module(f"seqviz.inputs.{name}")
        if reader.recognises(file):
            return reader.open_file(file, context)
    return pack_config(config_of(file.source.data, file.source), context)


def open_files(files: Sequence[File], context: Context, current: Batch | None = None) -> Opened:
    """Files that are opened together. A bad one does not keep the others from opening."""
    batches = []
    problems: list[str] = []
    sounds = [file for file in files if file.head.startswith(b"RIFF")]
    context = replace(context, attachments={**context.attachments, **{file.name: file.read() for file in sounds}})
    for file in sorted(files, key=lambda file: not _is_tokenizer(file)):
        try:
            if _is_tokenizer(file):
                context = replace(context, tokenizer=Tokenizer.from_json(file.name, file.read()))
            else:
                batches.append(open_file(file, context))
        except SeqvizError as error:
            problems += error.problems
    return Opened(tuple(batches), tuple(problems), context)


def _is_tokenizer(file: File) -> bool:
    return b'"added_tokens"' in file.head and b'"truncation"' in file.head


def read_config(config: PathLike | Mapping[str, Any]) -> Config:
    """Parse a config from a path (YAML, JSON or TOML) or a dict."""
    if isinstance(config, str | os.PathLike):
        source = File.at_path(config).source
        return config_of(source.data, source)
    return config_of(config)


def load_tokenizer(name: PathLike) -> Tokenizer:
    """From a tokenizer.json, a folder that holds one, or a Hugging Face name."""
    path = Path(name)
    if path.is_dir():
        path /= "tokenizer.json"
    elif not path.exists() and path.suffix != ".json":
        return Tokenizer.from_hub(str(name))
    return Tokenizer.from_json(path.name, File.at_path(path).read())


def make_context(device: Any = "cpu", tokenizer: PathLike | None = None) -> Context:
    device = "cpu" if device == "cpu" else str(resolve_device(device))
    return Context(device, load_tokenizer(tokenizer) if tokenizer else None)


def pack(
    config: PathLike | Mapping[str, Any] | Config,
    device: Any = "cpu",
    *,
    variant: str | None = None,
    tokenizer: PathLike | None = None,
) -> Batch:
    """Pack a config, given as a path, a dict or the result of `read_config`.

    `device` is where the batch makes its tensors. `tokenizer` is a tokenizer.json or a Hugging Face name;
    without one, caption lengths are estimated.
    """
    context = make_context(device, tokenizer)
    if isinstance(config, str | os.PathLike):
        batch = open_file(File.at_path(config), context)
    else:
        batch = pack_config(config if isinstance(config, Config) else config_of(config), context)
    return batch if variant is None else pack_variant(batch, variant)


def pack_variant(batch: Batch, name: str) -> Batch:
    if batch.config is None:
        raise SeqvizError(f"{batch.name} has no config, and so no variants.")
    return replace(pack_config(batch.config.variant(name), batch.context), name=f"{batch.name} · {name}")
