"""Any batch as a file that opens again unchanged."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqviz.core.batch import Batch
from seqviz.core.config.config import Config
from seqviz.core.errors import error_location
from seqviz.core.model.config import model_config_from
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.fields import SNAPSHOT_KEY, VERSION_KEY, Dump, dump_of
from seqviz.formats.dumps.opened import dump_batch, facts_in
from seqviz.formats.dumps.snapshot import snapshot_of
from seqviz.formats.dumps.writing import as_metadata, context_to_save, dump_bytes, parts_of
from seqviz.formats.opening import Given, as_batch, is_config, make_context, read_context
from seqviz.formats.safe_writing import atomic_write, safetensors_bytes


def save(batch: Any, path: str | os.PathLike[str], context: Given = None, *, tokenizer: Any = None) -> None:
    """Write a batch as a dump that the app and `seqviz check` open, with `context` inside it.

    The suffix picks the format: `.pt`, `.npz` or `.json`; anything else is safetensors. With a `tokenizer`, the file
    holds the text of its ids and its turns.
    """
    model_config, suffix = read_context(context), Path(path).suffix.lower()
    if isinstance(batch, Batch | Config | str | os.PathLike) or is_config(batch) or tokenizer is not None:
        content = batch_bytes(as_batch(batch, model_config, make_context(tokenizer=tokenizer)), suffix)
    else:
        # Tensors are not laid out first, so that even a batch which seqviz refuses can be kept.
        content = _tensors_bytes(dump_of(batch), model_config, suffix)
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


def tensor_file(batch: Batch) -> bytes:
    """All of `tensors()` as safetensors, with the rest of the batch in its metadata."""
    tensors, metadata = batch.tensors(), batch.metadata()
    # A system with a file format of its own gives no dump's version.
    if VERSION_KEY in metadata:
        metadata = as_metadata(_with_snapshot(batch, tensors, _plain(batch, metadata)))
    return safetensors_bytes(tensors, metadata)


def _tensors_bytes(dump: Dump, context: Mapping[str, Any], suffix: str) -> bytes:
    if dump.snapshot is not None:
        return batch_bytes(dump_batch(dump, context), suffix)
    with error_location(dump.name):
        model_config = model_config_from(facts_in(dump), context)
        return dump_bytes(*parts_of(dump, model_config, context_to_save(model_config, dump.context, context)), suffix)


def batch_bytes(batch: Batch, suffix: str) -> bytes:
    """What `save` writes for `batch` to a file whose name ends in `suffix`."""
    if VERSION_KEY not in (metadata := batch.metadata()):
        return tensor_file(batch)
    dump = dump_of(_plain(batch, metadata) | batch.tensors(), batch.name)
    tensors, plain = parts_of(dump, batch.model_config, dump.context)
    return dump_bytes(tensors, _with_snapshot(batch, tensors, plain), suffix)


def _plain(batch: Batch, metadata: Mapping[str, str]) -> dict[str, Any]:
    """A dump's metadata has a context of its own."""
    context = context_to_save(batch.model_config)
    return {"context": context} | {key: json.loads(text) for key, text in metadata.items()}


def _with_snapshot(batch: Batch, tensors: Mapping[str, Any], plain: dict[str, Any]) -> dict[str, Any]:
    """A batch over the limit of dumps could not be opened again, so only its tensors are written."""
    if not batch.has_snapshot or batch.layout.length > bounds.TOKENS:
        return plain
    return plain | {SNAPSHOT_KEY: snapshot_of(batch, dump_of({**plain, **tensors}))}
