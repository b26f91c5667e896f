"""From whatever the user has to a batch."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from seqviz.core import limits
from seqviz.core.batch import Batch, PackContext
from seqviz.core.config.config import Config
from seqviz.core.config.source import ConfigSource
from seqviz.core.devices import resolve_device
from seqviz.core.errors import SeqvizError, collect_problems
from seqviz.core.garbage import without_collections
from seqviz.core.registry import from_all_systems
from seqviz.formats.config.json_reader import is_json_lines
from seqviz.formats.configs import config_of, pack_config, pack_variant, repacked
from seqviz.formats.dumps import readers
from seqviz.formats.dumps.fields import Dump, dump_of
from seqviz.formats.dumps.opened import dump_batch
from seqviz.formats.extensions import IMPORTERS, Importer, Pack
from seqviz.formats.files import File
from seqviz.formats.tokenizer import load_tokenizer, tokenizer_from_json

PathLike = str | os.PathLike[str]
Given = Any
"""A context: the facts themselves, the file that holds them, a model's config, or None."""

_CONFIG_KEYS = {"samples", "layout"}


@dataclass(frozen=True, eq=False)
class _Imported:
    importer: Importer
    value: Any


_Content = Config | Dump | _Imported | Pack


@dataclass(frozen=True)
class Opened:
    batches: tuple[Batch, ...]
    problems: tuple[str, ...]
    context: PackContext  # with the tokenizer and attachments that came among the files


def _attached(attachments: Mapping[str, bytes], file: File) -> dict[str, bytes]:
    """With this file, and without the oldest ones if together they would pass the limit."""
    kept = {name: data for name, data in attachments.items() if name != file.name} | {file.name: file.read()}
    while sum(map(len, kept.values())) > limits.FILE_BYTES:
        del kept[next(iter(kept))]
    return kept


def _is_tokenizer(file: File) -> bool:
    start = file.start()
    return start.lstrip().startswith("{") and '"added_tokens"' in start and '"truncation"' in start


def make_context(device: Any = "cpu", tokenizer: Any = None) -> PackContext:
    device = "cpu" if device == "cpu" else str(resolve_device(device))
    return PackContext(device, None if tokenizer is None or tokenizer == "" else load_tokenizer(tokenizer))


@without_collections()
def open_file(file: File, context: PackContext) -> Batch:
    return _packed(_content(file), context)


def _content(file: File, as_dump: bool = False, *, looking: bool = False) -> _Content:
    """A file is told by what it holds, never by its name."""
    for importer in IMPORTERS.contributions():
        if (value := importer.read_lines(file)) is not None:
            return _Imported(importer, value)
    for each in from_all_systems("formats"):
        if each.recognises(file):
            return partial(each.look if looking and each.look else each.open, file)
    if _is_tokenizer(file):
        raise SeqvizError(f"{file.name}: this is a tokenizer, which holds no batch. Give it with a config.")
    if readers.is_binary(file):
        return readers.read_dump(file)
    if is_json_lines(file.start()):
        raise SeqvizError(
            f"{file.name}: these JSON Lines are neither requests (with `model_mode`) nor clips (with `t2w_windows`). "
            "Open a table of lengths on the Plan page, or with `seqviz plan`."
        )
    return _parsed(file.source, file.source, as_dump)


def _parsed(source: ConfigSource, located: ConfigSource | None, as_dump: bool) -> _Content:
    """`as_dump` settles what is neither clearly a config nor clearly a dump."""
    data = source.data
    if is_config(data):
        return config_of(data, located)
    if not readers.is_dump(data):
        for importer in IMPORTERS.contributions():
            if (value := importer.read_source(source)) is not None:
                return _Imported(importer, value)
        if not (as_dump or readers.has_matrix(data)):
            return config_of(data, located)
    return dump_of(data, source.name)


def is_config(data: Any) -> bool:
    return isinstance(data, Mapping) and any(not hasattr(data[key], "dtype") for key in _CONFIG_KEYS & data.keys())


def _unwrapped(content: _Content, model_config: Mapping[str, Any] | None = None) -> Any:
    """A `Pack`, or what an importer has read."""
    if isinstance(content, Dump):
        return partial(dump_batch, content, model_config)
    if isinstance(content, Config):
        return partial(pack_config, content)
    return content.value if isinstance(content, _Imported) else content


def _importer(contents: Iterable[_Content] = ()) -> Importer:
    for importer in (
        *(each.importer for each in contents if isinstance(each, _Imported)),
        *IMPORTERS.contributions(),
    ):
        return importer
    raise SeqvizError("No system here reads model files or files of requests.")


def _packed(content: _Content, context: PackContext, models: Sequence[File] = ()) -> Batch:
    if models or isinstance(content, _Imported):
        return _importer([content]).pack_one(_unwrapped(content), models, context)
    return _unwrapped(content)(context)


@without_collections()
def open_files(files: Sequence[File], context: PackContext, current: Batch | None = None) -> Opened:
    """Files that are opened together in the app. A bad one does not keep the others from opening."""
    problems: list[str] = []
    contents: dict[File, _Content] = {}
    for file in files:
        with collect_problems(problems):
            if _is_tokenizer(file):
                context = replace(context, tokenizer=tokenizer_from_json(file.name, file.read()))
                continue
            if any(each.attachable and each.recognises(file) for each in from_all_systems("formats")):
                context = replace(context, attachments=_attached(context.attachments, file))
            contents[file] = _content(file, looking=True)
    named = {name for each in contents.values() if isinstance(each, Config) for name in each.spec.files()}
    wanted = [each for file, each in contents.items() if file.name not in named & context.attachments.keys()]
    batches: list[Batch] = []
    if any(isinstance(each, _Imported) for each in wanted):
        with collect_problems(problems):
            batches += _importer(wanted).pack_all([*map(_unwrapped, wanted)], context, current, problems)
    else:
        for content in wanted:
            with collect_problems(problems):
                batches.append(_packed(content, context))
    return Opened(tuple(batches), tuple(dict.fromkeys(problems)), context)


def _given(thing: Any, as_dump: bool = False) -> _Content:
    if isinstance(thing, str | os.PathLike):
        return _content(File.at_path(thing), as_dump)
    if isinstance(thing, Config):
        return thing
    if isinstance(thing, Batch):
        return partial(_in_context, thing)
    if not isinstance(thing, Mapping):
        return dump_of(thing)
    return _parsed(ConfigSource("batch" if readers.is_dump(thing) else "dict", "", "json", thing), None, as_dump)


def _in_context(batch: Batch, context: PackContext) -> Batch:
    """The batch on the context's device. It keeps its attachments, and its tokenizer unless another is given."""
    if context.tokenizer is not None:
        return repacked(batch, replace(context, attachments=batch.context.attachments))
    if context.device == batch.context.device:
        return batch
    # A batch makes its tensors only when asked, so there is nothing to pack again.
    return replace(batch, context=replace(batch.context, device=context.device))


@without_collections()
def as_batch(thing: Any, model_config: Mapping[str, Any] | None = None, context: PackContext | None = None) -> Batch:
    """A `Batch`, a config, tensors by name or a path. Some dumps open only with facts that name their keys."""
    model_config, context = model_config or {}, context or PackContext()
    if isinstance(thing, Batch):
        # Only `pack` moves a batch to another device.
        context = replace(context, device=thing.context.device)
    named = bool(model_config.keys() & {"keys", "convention"})
    content = _given(thing, named)
    if isinstance(content, Dump):
        return dump_batch(content, model_config, context)
    return _packed(content, context).with_context(model_config)


@without_collections()
def read_config(config: PathLike | Mapping[str, Any]) -> Config:
    """Parse a config from a path (YAML, JSON or TOML) or a dict. A request or model file is turned into one."""
    content = _given(config)
    if isinstance(content, Config):
        return content
    batch = _packed(content, PackContext())
    if batch.config is None:
        raise SeqvizError(f"{batch.name}: this is a packed batch, not a config. Open it with seqviz.pack.")
    return batch.config


@without_collections()
def pack(
    config: Any,
    device: Any = "cpu",
    *,
    variant: str | None = None,
    tokenizer: Any = None,
    model: PathLike | Sequence[PathLike] | None = None,
    rows: Iterable[int] | None = None,
) -> Batch:
    """Pack a config, given as a path, a dict or the result of `read_config`; or open anything else that `check` takes.

    `device` is where the batch makes its tensors. `tokenizer` is one of transformers, a folder, a file or a name;
    without one, caption lengths are estimated. `model` is a model or training file, or several, whose options
    win over the config's. `rows` picks from a file of requests or clips, counting from 0.
    """
    context, content = make_context(device, tokenizer), _given(config)
    paths = [model] if isinstance(model, str | os.PathLike) else model or ()
    batch = _packed(content, context, [File.at_path(path) for path in paths])
    batch = batch if rows is None else _importer([content]).with_rows(batch, rows)
    return batch if variant is None else pack_variant(batch, variant)


def read_context(context: Given) -> Mapping[str, Any]:
    if isinstance(context, str | os.PathLike):
        return context_in(File.at_path(context))
    if hasattr(context, "to_dict"):  # a model's config, whose dict leaves out the kernel
        return {**context.to_dict(), "attn_implementation": getattr(context, "_attn_implementation", None)}
    return {} if context is None else _facts_in("context", context)


def context_in(file: File) -> Mapping[str, Any]:
    return _facts_in(file.name, file.source.data)


def _facts_in(name: str, data: Any) -> Mapping[str, Any]:
    if not isinstance(data, Mapping):
        raise SeqvizError(f'{name}: this is no context. Give a map, such as {{"pad_token_id": 0}}.')
    return data["context"] if isinstance(data.get("context"), Mapping) else data
