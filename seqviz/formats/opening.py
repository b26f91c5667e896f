"""Opening whatever the user has as a batch: a config, a dump, another program's files, or tensors in memory.

Opening has two steps. First the input is recognised and parsed into a `_Content`. Then that is packed into a `Batch`,
which needs the device and the tokenizer.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from seqviz.core import limits
from seqviz.core.batch import Batch, PackContext
from seqviz.core.batch.series import BatchSeries
from seqviz.core.config.config import Config
from seqviz.core.config.source import ConfigSource
from seqviz.core.devices import resolve_device
from seqviz.core.errors import SeqvizError, collect_problems
from seqviz.core.garbage import without_collections
from seqviz.core.registry import from_all_systems
from seqviz.formats.config.json_reader import is_json_lines
from seqviz.formats.configs import config_of, pack_config, pack_variant, repacked
from seqviz.formats.dumps import readers
from seqviz.formats.dumps.fields import Dump, dump_of, with_detected_caller
from seqviz.formats.dumps.opened import dump_batch
from seqviz.formats.extensions import IMPORTERS, Importer, Pack
from seqviz.formats.files import File
from seqviz.formats.tokenizer import load_tokenizer, tokenizer_from_json

PathLike = str | os.PathLike[str]
ContextArgument = Any
"""What the public `context` argument takes: a dict of overrides, a file that holds one, a model's config, or None."""

_CONFIG_KEYS = {"samples", "layout"}


@dataclass(frozen=True, eq=False)
class _Imported:
    """What an importer has read from a file."""

    importer: Importer
    value: Any


_Content = Config | Dump | _Imported | Pack


@dataclass(frozen=True)
class Opened:
    """The result of opening several files together: the batches, and a message for everything that failed."""

    batches: tuple[Batch, ...]
    problems: tuple[str, ...]
    context: PackContext  # with the tokenizer and attachments that came among the files


def _attached(attachments: Mapping[str, bytes], file: File) -> dict[str, bytes]:
    """Add a file to the attachments, and drop the oldest ones until together they fit the size limit."""
    kept = {name: data for name, data in attachments.items() if name != file.name} | {file.name: file.read()}
    while sum(map(len, kept.values())) > limits.FILE_BYTES:
        del kept[next(iter(kept))]
    return kept


def is_tokenizer(file: File) -> bool:
    """Whether this is a tokenizer.json, whatever its name."""
    start = file.start()
    return start.lstrip().startswith("{") and '"added_tokens"' in start and '"truncation"' in start


def make_context(device: Any = "cpu", tokenizer: Any = None) -> PackContext:
    """Resolve the public `device` and `tokenizer` arguments."""
    device = "cpu" if device == "cpu" else str(resolve_device(device))
    return PackContext(device, None if tokenizer is None or tokenizer == "" else load_tokenizer(tokenizer))


@without_collections()
def open_file(file: File, context: PackContext) -> Batch:
    return _packed(_recognise_file(file), context)


def _recognise_file(file: File, as_dump: bool = False, *, show_damage: bool = False) -> _Content:
    """Recognise a file by what it holds, never by its name, and parse it.

    Args:
        file: The file to read.
        as_dump: Whether to take it for a dump if it is neither clearly a config nor clearly a dump.
        show_damage: Whether to open a damaged file for viewing, if its format can.
    """
    for importer in IMPORTERS.contributions():
        if (value := importer.read_lines(file)) is not None:
            return _Imported(importer, value)
    for file_format in from_all_systems("formats"):
        if file_format.recognises(file):
            return partial(file_format.look if show_damage and file_format.look else file_format.open, file)
    if is_tokenizer(file):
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
    """Decide whether parsed data is a config, a dump or an importer's. Messages take their lines from `located`."""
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
    """Whether this is a map with `samples` or `layout`. A tensor under one of those names does not count."""
    return isinstance(data, Mapping) and any(not hasattr(data[key], "dtype") for key in _CONFIG_KEYS & set(data.keys()))


def _unwrapped(content: _Content, model_config: Mapping[str, Any] | None = None) -> Any:
    """Return a `Pack` for this content or, if an importer read it, the importer's value."""
    if isinstance(content, Dump):
        return partial(dump_batch, content, model_config)
    if isinstance(content, Config):
        return partial(pack_config, content)
    return content.value if isinstance(content, _Imported) else content


def _importer(contents: Iterable[_Content] = ()) -> Importer:
    """Return the importer that read one of these contents or, if none did, the first that is installed."""
    importers = [content.importer for content in contents if isinstance(content, _Imported)]
    importers += IMPORTERS.contributions()
    if not importers:
        raise SeqvizError("No system here reads model files or files of requests.")
    return importers[0]


def _packed(content: _Content, context: PackContext, models: Sequence[File] = ()) -> Batch:
    if models or isinstance(content, _Imported):
        return _importer([content]).pack_one(_unwrapped(content), models, context)
    return _unwrapped(content)(context)


@without_collections()
def open_files(files: Sequence[File], context: PackContext, current: Batch | None = None) -> Opened:
    """Open files that were uploaded together. A bad one does not keep the others from opening.

    A tokenizer among them applies to the rest. `current` is the open batch, which a model file alone would change.
    """
    problems: list[str] = []
    contents: dict[File, _Content] = {}
    for file in files:
        with collect_problems(problems):
            if is_tokenizer(file):
                context = replace(context, tokenizer=tokenizer_from_json(file.name, file.read()))
                continue
            if any(
                file_format.attachable and file_format.recognises(file) for file_format in from_all_systems("formats")
            ):
                context = replace(context, attachments=_attached(context.attachments, file))
            contents[file] = _recognise_file(file, show_damage=True)
    # A file that a config names, such as a sound file, is part of that config's batch and is not opened by itself.
    named = {name for content in contents.values() if isinstance(content, Config) for name in content.spec.files()}
    wanted = [content for file, content in contents.items() if file.name not in named & context.attachments.keys()]
    batches: list[Batch] = []
    if any(isinstance(content, _Imported) for content in wanted):
        with collect_problems(problems):
            batches += _importer(wanted).pack_all([*map(_unwrapped, wanted)], context, current, problems)
    else:
        for content in wanted:
            with collect_problems(problems):
                batches.append(_packed(content, context))
    return Opened(tuple(batches), tuple(dict.fromkeys(problems)), context)


def _recognise(thing: Any, as_dump: bool = False) -> _Content:
    """Recognise an argument of a public function: a path, a config, a batch, a dict or an object with tensors."""
    if isinstance(thing, str | os.PathLike):
        return _recognise_file(File.at_path(thing), as_dump)
    if isinstance(thing, Config):
        return thing
    if isinstance(thing, BatchSeries):
        thing = thing.as_batch()
    if isinstance(thing, Batch):
        return partial(_in_context, thing)
    if not isinstance(thing, Mapping):
        return with_detected_caller(dump_of(thing))
    content = _parsed(ConfigSource("batch" if readers.is_dump(thing) else "dict", "", "json", thing), None, as_dump)
    return with_detected_caller(content) if isinstance(content, Dump) else content


def _in_context(batch: Batch, context: PackContext) -> Batch:
    """Move a batch to the context's device. It keeps its attachments, and its tokenizer unless another is given."""
    if context.tokenizer is not None:
        return repacked(batch, replace(context, attachments=batch.context.attachments))
    if context.device == batch.context.device:
        return batch
    # A batch makes its tensors only when asked, so there is nothing to pack again.
    return replace(batch, context=replace(batch.context, device=context.device))


@without_collections()
def as_batch(thing: Any, model_config: Mapping[str, Any] | None = None, context: PackContext | None = None) -> Batch:
    """Open a `Batch`, a config, a dict of tensors or a path, with `model_config` as its overrides.

    The overrides are needed while a dump is read, since they may say which role each of its keys has.
    """
    model_config, context = model_config or {}, context or PackContext()
    if isinstance(thing, Batch):
        # Only `pack` moves a batch to another device.
        context = replace(context, device=thing.context.device)
    describes_dump = bool(model_config.keys() & {"keys", "convention"})
    content = _recognise(thing, describes_dump)
    if isinstance(content, Dump):
        return dump_batch(content, model_config, context)
    return _packed(content, context).with_context(model_config)


@without_collections()
def read_config(config: PathLike | Mapping[str, Any]) -> Config:
    """Read and validate a config without packing it.

    Args:
        config: The path of a YAML, JSON or TOML file, or the same data as a dict. A file of requests or a model file
            is converted to a config.

    Returns:
        The config, which `pack` accepts.

    Raises:
        SeqvizError: If the file cannot be read, the config is invalid, or the input is an already packed batch.

    Example:
        >>> import seqviz
        >>> config = seqviz.read_config({"layout": "tokens", "samples": [{"prompt": 3, "answer": 2}]})
        >>> config.layout
        'tokens'
    """
    content = _recognise(config)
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
    """Pack a config into a batch, or open a batch that is already packed.

    Args:
        config: A config, as a path, a dict or the result of `read_config`. Anything else that `check` takes, such as
            a dict of tensors or a saved dump, is opened as it is.
        device: The device on which the batch makes its tensors.
        variant: The name of one of the config's `variants`, to pack in place of the config itself.
        tokenizer: A transformers tokenizer, a folder, a tokenizer.json or a Hugging Face name. Without one, the
            lengths of captions are estimated.
        model: The path of a model or training file, or several. Their options win over the config's.
        rows: Which rows to pack from a file of requests or clips, counting from 0.

    Returns:
        The batch, with its layout, masks and tensors.

    Raises:
        SeqvizError: If a file cannot be read, the config is invalid, or the device, variant or rows do not exist.

    Example:
        >>> import seqviz
        >>> batch = seqviz.pack({"layout": "tokens", "samples": [{"prompt": 3, "answer": 2}]})
        >>> batch.mask().allows(1, 0), batch.mask().allows(0, 1)
        (True, False)
    """
    context = make_context(device, tokenizer)
    content = _recognise(config)
    model_paths = [model] if isinstance(model, str | os.PathLike) else model or ()
    batch = _packed(content, context, [File.at_path(path) for path in model_paths])
    if rows is not None:
        batch = _importer([content]).with_rows(batch, rows)
    if variant is not None:
        batch = pack_variant(batch, variant)
    return batch


def read_context(context: ContextArgument) -> Mapping[str, Any]:
    """Turn the public `context` argument into a map of overrides."""
    if isinstance(context, str | os.PathLike):
        return context_in(File.at_path(context))
    if hasattr(context, "to_dict"):  # a transformers config, whose dict leaves out the attention implementation
        return {**context.to_dict(), "attn_implementation": getattr(context, "_attn_implementation", None)}
    return {} if context is None else _overrides_in("context", context)


def context_in(file: File) -> Mapping[str, Any]:
    """Read the overrides in a YAML, JSON or TOML file."""
    return _overrides_in(file.name, file.source.data)


def _overrides_in(name: str, data: Any) -> Mapping[str, Any]:
    """Return the map under `context` if there is one, and otherwise the whole map."""
    if not isinstance(data, Mapping):
        raise SeqvizError(f'{name}: this is no context. Give a map, such as {{"pad_token_id": 0}}.')
    return data["context"] if isinstance(data.get("context"), Mapping) else data
