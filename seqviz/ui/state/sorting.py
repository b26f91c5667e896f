"""Telling what kind of file an upload is, and whether it was opened before."""

import hashlib
import re
from collections.abc import Hashable, Mapping, Sequence
from enum import Enum, auto

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.model.config import known_fields
from seqviz.core.registry import from_all_systems
from seqviz.formats.config.json_reader import is_json_lines
from seqviz.formats.config.writing import config_text
from seqviz.formats.dumps import readers
from seqviz.formats.extensions import IMPORTERS
from seqviz.formats.files import File
from seqviz.formats.opening import is_config, is_tokenizer
from seqviz.scanning.storage import is_part
from seqviz.ui.state.sources import files_named
from seqviz.ui.state.tokenizer_files import side_file_name

_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".arrow", ".feather", ".xlsx", ".xls", ".gz", ".npy")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".toml")
_COLUMN_OF_LENGTHS = re.compile(r'\{\s*"lengths?"\s*:\s*[\[{]')
_PART_OF_RUN = re.compile(r"part-\d+-job-.*\.json")
_LARGEST_SETTINGS = 1_000_000  # bytes
# What `save_pretrained` writes that says nothing new to seqviz: weights, and copies of parts of the tokenizer.
_NOT_NEEDED = re.compile(
    r"(adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?"
    r"|special_tokens_map\.json|added_tokens\.json|vocab\.(json|txt)|merges\.txt|tokenizer\.model"
    r"|(video_)?(pre)?processor_config\.json"
)


class Kind(Enum):
    """What a file is, as far as can be told before trying to open it as a batch."""

    RUN = auto()  # a part of a saved run
    TABLE = auto()  # it can be nothing but a table of samples
    TOKENIZER = auto()  # a tokenizer.json, or a file that goes with one
    MODEL_CONFIG = auto()  # a model's config.json
    CONTEXT = auto()  # overrides that the user wrote
    SOUND = auto()
    NOT_NEEDED = auto()
    OTHER = auto()  # most likely a batch


def kind_of(file: File) -> Kind:
    name = file.name.lower()
    # The name gets a damaged part of a run the right message.
    if is_part(file) or _PART_OF_RUN.fullmatch(name):
        return Kind.RUN
    if is_tokenizer(file) or side_file_name(file):
        return Kind.TOKENIZER
    if _NOT_NEEDED.fullmatch(name) and b'"seqviz_' not in file.head:
        return Kind.NOT_NEEDED
    if file.head.startswith((b"PAR1", b"ARROW1")) or name.endswith(_TABLE_SUFFIXES):
        return Kind.TABLE
    if any(file_format.attachable and file_format.recognises(file) for file_format in from_all_systems("formats")):
        return Kind.SOUND
    return _kind_of_settings(file) or Kind.OTHER


def _kind_of_settings(file: File) -> Kind | None:
    if file.size > _LARGEST_SETTINGS or not file.start():
        return None
    try:
        data = file.source.data
    except SeqvizError:
        return None
    if not isinstance(data, Mapping) or not data or is_config(data) or readers.is_dump(data):
        return None
    if data.keys() & {"model_type", "architectures", "transformers_version"}:
        return Kind.MODEL_CONFIG
    if data.keys() == {"context"} or all(known_fields({key: None}) for key in data):
        return Kind.CONTEXT
    return None


def may_be_table(file: File) -> bool:
    """For a file that did not open as a batch, say whether it is worth showing to the planner."""
    head = file.start().lstrip()
    if not head or file.name.lower().endswith(_CONFIG_SUFFIXES):
        return False
    if is_json_lines(head):
        # Those of requests, clips and conversations have a reader, whose message says more than the planner's.
        try:
            if any(importer.read_lines(file) is not None for importer in IMPORTERS.contributions()):
                return False
        except SeqvizError:
            return False
        return not any(file_format.recognises(file) for file_format in from_all_systems("formats"))
    if head.startswith("["):
        return head[1:].lstrip()[:1] in "{[0123456789"
    if head.startswith("{"):
        return bool(_COLUMN_OF_LENGTHS.match(head))
    # Under a header or without one, a row of a table has a number and no YAML or TOML key.
    rows = head.splitlines()[:3]
    return not any(":" in row or "=" in row for row in rows) and any(map(str.isdigit, rows[-1]))


def holds_q_and_k(file: File) -> bool:
    """For a file that did not open as a batch, say whether it has tensors for the Probe page."""
    try:
        return readers.is_binary(file) and bool(readers.read_dump(file).fields.keys() & {"q", "k"})
    except SeqvizError:
        return False


def identity_of(batch: Batch, files: Sequence[File] = ()) -> Hashable:
    """Return a value that is equal for two batches if the second is the first opened again.

    Args:
        batch: A batch that was just opened.
        files: The files that were opened with it. A dump is known by its file, and a config by its text and sounds.
    """
    if batch.config:
        sounds = (batch.context.attachments.get(name, b"") for name in sorted(files_named(batch)))
        return batch.name, config_text(batch.config), *map(_digest, sounds)
    its_files = [file for file in files if batch.name.startswith(file.name)] or files
    return (batch.name, *map(_identity_of_file, its_files)) if its_files else object()


def _identity_of_file(file: File) -> Hashable:
    if file.path:
        # A file on the server may be far larger than memory, and is not read for this.
        return file.path, file.size, file.path.stat().st_mtime_ns
    return _digest(file.content or b"")


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
