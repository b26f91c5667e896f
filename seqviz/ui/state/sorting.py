"""Which of the files that were dropped together go where."""

import hashlib
import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import PureWindowsPath

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.model.config import known_fields
from seqviz.core.registry import from_all_systems
from seqviz.formats.config.json_reader import is_json_lines
from seqviz.formats.config.writing import config_text
from seqviz.formats.dumps import readers
from seqviz.formats.extensions import IMPORTERS
from seqviz.formats.files import File
from seqviz.formats.opening import is_config

_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".arrow", ".feather", ".xlsx", ".xls", ".gz", ".npy")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".toml")
_COLUMN = re.compile(r'\{\s*"lengths?"\s*:\s*[\[{]')
_LARGEST_FACTS = 1_000_000


def is_table(file: File) -> bool:
    """Whether it can be nothing but a table of samples."""
    return file.head.startswith((b"PAR1", b"ARROW1")) or file.name.lower().endswith(_TABLE_SUFFIXES)


def may_be_table(file: File) -> bool:
    """For a file that did not open as a batch: whether it is worth showing to the planner."""
    head = file.start().lstrip()
    if not head or file.name.lower().endswith(_CONFIG_SUFFIXES):
        return False
    if is_json_lines(head):
        # Those of requests, clips and conversations have a reader, whose message says more than the planner's.
        try:
            has_importer = any(importer.read_lines(file) is not None for importer in IMPORTERS.contributions())
        except SeqvizError:
            return False
        return not (has_importer or any(each.recognises(file) for each in from_all_systems("formats")))
    if head.startswith("["):
        return head[1:].lstrip()[:1] in "{[0123456789"
    if head.startswith("{"):
        return bool(_COLUMN.match(head))
    # Under a header or without one, a row of a table has a number and no YAML or TOML key.
    rows = head.splitlines()[:3]
    return not any(":" in row or "=" in row for row in rows) and any(map(str.isdigit, rows[-1]))


def holds_facts(file: File) -> bool:
    """Whether it is a model's config.json, or a context that the user wrote."""
    if file.size > _LARGEST_FACTS or not file.start():
        return False
    try:
        data = file.source.data
    except SeqvizError:
        return False
    if not isinstance(data, Mapping) or not data or is_config(data) or readers.is_dump(data):
        return False
    is_models = bool(data.keys() & {"model_type", "architectures", "transformers_version"})
    return is_models or data.keys() == {"context"} or all(known_fields({key: None}) for key in data)


def is_attachable(file: File) -> bool:
    return any(each.attachable and each.recognises(file) for each in from_all_systems("formats"))


def files_named(batch: Batch) -> set[str]:
    return {PureWindowsPath(name).name for name in batch.config.spec.files()} if batch.config else set()


def source_of(batch: Batch, files: Sequence[File] = ()) -> Hashable:
    """Equal for two batches if the second is the first opened again."""
    if batch.config:
        attached = (batch.context.attachments.get(name, b"") for name in sorted(files_named(batch)))
        return batch.name, config_text(batch.config), *map(_digest, attached)
    own = [file for file in files if batch.name.startswith(file.name)] or files
    return (batch.name, *map(_identity, own)) if own else object()


def _identity(file: File) -> Hashable:
    """A file on the server may be far larger than memory, and is not read for this."""
    return (file.path, file.size, file.path.stat().st_mtime_ns) if file.path else _digest(file.content or b"")


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
