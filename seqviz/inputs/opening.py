"""From files to batches."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from seqviz import limits
from seqviz.config.config import Config
from seqviz.config.json_reader import is_json_lines
from seqviz.config.source import Source
from seqviz.config.text import Tokenizer
from seqviz.devices import resolve_device
from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.inputs.importers.models import ModelFile, read_model, rival_stacks
from seqviz.inputs.importers.packing import origin_of, pack_imported, takes, with_models, with_origin, with_rows
from seqviz.inputs.importers.rows import Rows, read_json_lines, read_rows
from seqviz.packers.batch import Batch, Context
from seqviz.packers.registry import config_of, pack_config

PathLike = str | os.PathLike[str]
_Content = Config | Rows | ModelFile | Callable[[Context], Batch]

# Modules of seqviz.inputs with `recognises(file) -> bool` and `open_file(file, context) -> Batch`.
# They are asked in this order, so binary formats come first. What none recognises is read as a config.
_FORMATS = ("wav", "token_rows", "dumps")
_CONFIG_KEYS = {"samples", "layout"}


@dataclass(frozen=True)
class Opened:
    batches: tuple[Batch, ...]
    problems: tuple[str, ...]
    context: Context  # with the tokenizer and attachments that came among the files


@contextmanager
def _without_collections() -> Iterator[None]:
    """A large config makes millions of objects and no cycles. Searching them for cycles took over half the time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@_without_collections()
def open_file(file: File, context: Context) -> Batch:
    return _packed(_content(file), context)


def _content(file: File) -> _Content:
    """A file is told by what it holds, never by its name."""
    if rows := read_json_lines(file):
        return rows
    for name in _FORMATS:
        reader = import_module(f"seqviz.inputs.{name}")
        if reader.recognises(file):
            return partial(reader.open_file, file)
    if _is_tokenizer(file):
        raise SeqvizError(f"{file.name}: this is a tokenizer, which holds no batch. Give it with a config.")
    if is_json_lines(file.start()):
        raise SeqvizError(
            f"{file.name}: these JSON Lines are neither requests (with `model_mode`) nor clips (with `t2w_windows`). "
            "Open a table of lengths on the Plan page, or with `seqviz plan`."
        )
    return _imported(file.source) or config_of(file.source.data, file.source)


def _imported(source: Source) -> Rows | ModelFile | None:
    is_config = isinstance(source.data, Mapping) and _CONFIG_KEYS & source.data.keys()
    return None if is_config else read_rows(source) or read_model(source)


def _packed(content: _Content, context: Context, models: Sequence[ModelFile] = ()) -> Batch:
    if isinstance(content, ModelFile):
        return pack_imported(None, [content, *models], context)
    if isinstance(content, Rows):
        return pack_imported(content, models, context)
    batch = pack_config(content, context) if isinstance(content, Config) else content(context)
    return with_models(batch, models) if models else batch


@_without_collections()
def open_files(files: Sequence[File], context: Context, current: Batch | None = None) -> Opened:
    """Files that are opened together. A bad one does not keep the others from opening.

    Model files apply to the files beside them, else to `current`, else to a default batch. Requests and
    datasets also take the model files of `current`.
    """
    problems: list[str] = []
    contents: dict[File, _Content] = {}
    for file in files:
        with _noting(problems):
            if _is_tokenizer(file):
                context = replace(context, tokenizer=Tokenizer.from_json(file.name, file.read()))
                continue
            if file.head[8:12] == b"WAVE" and b"\0" in file.head:
                context = replace(context, attachments=_attached(context.attachments, file))
            contents[file] = _content(file)
    audio = [each.data for each in contents.values() if isinstance(each, Config) and each.layout == "audio"]
    attached = set(_files_named(audio)) & context.attachments.keys()
    wanted = [content for file, content in contents.items() if file.name not in attached]
    batches: list[Batch] = []
    with _noting(problems):
        batches += _combined(wanted, context, current, problems)
    return Opened(tuple(batches), tuple(dict.fromkeys(problems)), context)


def _attached(attachments: Mapping[str, bytes], file: File) -> dict[str, bytes]:
    """With this file, and without the oldest ones if together they would pass the limit."""
    kept = {name: data for name, data in attachments.items() if name != file.name} | {file.name: file.read()}
    while sum(map(len, kept.values())) > limits.FILE_BYTES:
        del kept[next(iter(kept))]
    return kept


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except SeqvizError as error:
        problems.extend(error.problems)


def _combined(contents: list[_Content], context: Context, current: Batch | None, problems: list[str]) -> list[Batch]:
    stacks = rival_stacks([each for each in contents if isinstance(each, ModelFile)])
    others = [each for each in contents if not isinstance(each, ModelFile)]
    earlier = origin.models if (origin := origin_of(current)) else ()
    batches: list[Batch] = []
    used: set[ModelFile] = set()
    for content in others:
        with _noting(problems):
            if isinstance(content, Rows):
                suited = stacks
                batches += [pack_imported(content, [*earlier, *stack], context) for stack in suited]
            else:
                batch = _packed(content, context)
                suited = list(dict.fromkeys(tuple(each for each in stack if takes(batch, each)) for stack in stacks))
                batches += [with_models(batch, stack) if stack else batch for stack in suited]
            used |= {model for stack in suited for model in stack}
    for stack in stacks:
        with _noting(problems):
            if stack and current and not others and all(takes(current, model) for model in stack):
                batches.append(with_models(replace(current, context=context), stack))
            elif not used.issuperset(stack):
                batches.append(pack_imported(None, stack, context))
    return batches


def _files_named(data: Any) -> Iterator[str]:
    """The WAV files that an audio config names."""
    if isinstance(data, Mapping):
        if isinstance(data.get("file"), str):
            yield data["file"]
        data = list(data.values())
    for each in data if isinstance(data, list) else ():
        if isinstance(each, Mapping | list):
            yield from _files_named(each)


def _is_tokenizer(file: File) -> bool:
    start = file.start()
    return start.lstrip().startswith("{") and '"added_tokens"' in start and '"truncation"' in start


def _given(config: PathLike | Mapping[str, Any] | Config) -> _Content:
    if isinstance(config, str | os.PathLike):
        return _content(File.at_path(config))
    if isinstance(config, Config):
        return config
    return _imported(Source("dict", "", "json", config)) or config_of(config)


@_without_collections()
def read_config(config: PathLike | Mapping[str, Any]) -> Config:
    """Parse a config from a path (YAML, JSON or TOML) or a dict. A request or model file is turned into one."""
    content = _given(config)
    if isinstance(content, Config):
        return content
    batch = _packed(content, Context())
    if batch.config is None:
        raise SeqvizError(f"{batch.name}: this is a packed batch, not a config. Open it with seqviz.pack.")
    return batch.config


def _model_file(path: PathLike) -> ModelFile:
    file = File.at_path(path)
    if isinstance(content := _imported(file.source), ModelFile):
        return content
    raise SeqvizError(
        f"{file.name}: this is not a model file. Give a Cosmos model YAML or config.json, a fine-tuning TOML, "
        "a Diffusers transformer config or a Qwen-VL config."
    )


def load_tokenizer(name: PathLike) -> Tokenizer:
    """From a tokenizer.json, a folder that holds one, or a Hugging Face name."""
    path = Path(name)
    if os.path.isdir(path):
        path /= "tokenizer.json"
    elif not os.path.exists(path) and path.suffix != ".json":
        return Tokenizer.from_hub(str(name))
    return Tokenizer.from_json(path.name, File.at_path(path).read())


def make_context(device: Any = "cpu", tokenizer: PathLike | None = None) -> Context:
    device = "cpu" if device == "cpu" else str(resolve_device(device))
    return Context(device, load_tokenizer(tokenizer) if tokenizer else None)


@_without_collections()
def pack(
    config: PathLike | Mapping[str, Any] | Config,
    device: Any = "cpu",
    *,
    variant: str | None = None,
    tokenizer: PathLike | None = None,
    model: PathLike | Sequence[PathLike] | None = None,
    rows: Iterable[int] | None = None,
) -> Batch:
    """Pack a config, given as a path, a dict or the result of `read_config`; or any other file that the app opens.

    `device` is where the batch makes its tensors. `tokenizer` is a tokenizer.json or a Hugging Face name;
    without one, caption lengths are estimated. `model` is a model or training file, or several, whose options
    win over the config's. `rows` picks from a file of requests or clips, counting from 0.
    """
    context, content = make_context(device, tokenizer), _given(config)
    paths = [model] if isinstance(model, str | os.PathLike) else model or ()
    models = [_model_file(path) for path in paths]
    if len(rival_stacks(given := [content, *models] if isinstance(content, ModelFile) else models)) > 1:
        names = ", ".join(each.name for each in given)
        raise SeqvizError(f"{names}: two of these are model files of one kind, and would disagree. Give one of them.")
    batch = _packed(content, context, models)
    batch = batch if rows is None else with_rows(batch, rows)
    return batch if variant is None else pack_variant(batch, variant)


def pack_variant(batch: Batch, name: str) -> Batch:
    if batch.config is None:
        raise SeqvizError(f"{batch.name} has no config, and so no variants.")
    packed = pack_config(batch.config.variant(name), batch.context)
    return with_origin(replace(packed, name=f"{batch.name} · {name}"), origin_of(batch))
