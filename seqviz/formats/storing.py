"""Saving any batch as a file that opens again unchanged."""

import json
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from seqviz.core.batch import Batch
from seqviz.core.batch.series import BatchSeries
from seqviz.core.config.config import Config
from seqviz.core.errors import error_location
from seqviz.core.model.config import model_config_from
from seqviz.core.model.release import installed_transformers
from seqviz.formats.chat.model_config import with_token_strings
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.fields import SNAPSHOT_KEY, VERSION_KEY, Dump, dump_of, with_detected_caller
from seqviz.formats.dumps.opened import dump_batch, model_config_fields_in, with_every_head
from seqviz.formats.dumps.snapshot import snapshot_of
from seqviz.formats.dumps.writing import as_metadata, context_to_save, dump_bytes, parts_of
from seqviz.formats.opening import ContextArgument, as_batch, is_config, make_context, read_context
from seqviz.formats.safe_writing import atomic_write, safetensors_bytes


def save(batch: Any, path: str | os.PathLike[str], context: ContextArgument = None, *, tokenizer: Any = None) -> None:
    """Save a batch as a dump that the app, `seqviz check` and `seqviz.check` open.

    Large tensors that no check reads, such as pixels, are left out. A failed write leaves any old file as it was.

    Args:
        batch: A dict of tensors, a `Batch`, a config or a path.
        path: The file to write. Its suffix picks the format: `.pt`, `.npz` or `.json`. Any other gives safetensors.
        context: What is known about the model, as for `check`. It is stored in the file.
        tokenizer: A tokenizer, as for `pack`. With one, the file also holds the text of its ids and its chat turns.

    Raises:
        SeqvizError: If the input is not a batch, the context is invalid, or the file cannot be written.

    Example:
        >>> import seqviz, torch
        >>> batch = {"input_ids": torch.tensor([[5, 6, 7, 8]]), "position_ids": torch.tensor([[0, 1, 0, 1]])}
        >>> seqviz.save(batch, "batch.safetensors", context={"pad_token_id": 0})
        >>> seqviz.pack("batch.safetensors").tensors()["input_ids"].tolist()
        [[5, 6, 7, 8]]
    """
    model_config = read_context(context)
    suffix = Path(path).suffix.lower()
    if isinstance(batch, Batch | BatchSeries | Config | str | os.PathLike) or is_config(batch) or tokenizer is not None:
        content = batch_bytes(as_batch(batch, model_config, make_context(tokenizer=tokenizer)), suffix)
    else:
        # Tensors are not laid out first, so that even a batch which seqviz refuses can be kept.
        content = _tensors_bytes(with_detected_caller(dump_of(batch)), model_config, suffix)
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


def tensor_file(batch: Batch) -> bytes:
    """Write all of `batch.tensors()` as safetensors, with the rest of the batch in the file's metadata."""
    batch = _able_to_hold_its_rule(batch)
    tensors, metadata = batch.tensors(), batch.metadata()
    # A system with its own file format leaves out the dump's version, and its metadata is written unchanged.
    if VERSION_KEY in metadata and (batch.has_snapshot or "context" not in metadata):
        metadata = as_metadata(_with_snapshot(batch, tensors, _plain(batch, metadata)))
    return safetensors_bytes(tensors, metadata)


def _tensors_bytes(dump: Dump, context: Mapping[str, Any], suffix: str) -> bytes:
    """Write a dump's values as they are, without building a layout from them."""
    if dump.snapshot is not None:
        return batch_bytes(dump_batch(dump, context), suffix)
    dump = with_every_head(dump, context)
    with error_location(dump.name):
        model_config = model_config_from(model_config_fields_in(dump), context)
        # What a model does depends on the release, so the file says which one it was saved beside.
        states_release = any(key.endswith(("transformers_release", "transformers_version")) for key in dump.fields)
        if model_config.lacks("transformers_release") and not states_release:
            model_config = model_config.model_copy(update={"transformers_release": installed_transformers()})
        return dump_bytes(*parts_of(dump, model_config, context_to_save(model_config, dump.context, context)), suffix)


def batch_bytes(batch: Batch, suffix: str) -> bytes:
    """What `save` writes for `batch` to a file whose name ends in `suffix`."""
    batch = _able_to_hold_its_rule(batch)
    if VERSION_KEY not in (metadata := batch.metadata()):
        return tensor_file(batch)
    dump = dump_of(_plain(batch, metadata) | batch.tensors(), batch.name)
    tensors, plain = parts_of(dump, batch.model_config, dump.context)
    return dump_bytes(tensors, _with_snapshot(batch, tensors, plain), suffix)


def _able_to_hold_its_rule(batch: Batch) -> Batch:
    """A system's own file format has no place for a mask, so its batch with a rule is written as any other batch is."""
    if any(layer.rule for layer in batch.distinct_layers) and VERSION_KEY not in batch.metadata():
        return Batch(**{field.name: getattr(batch, field.name) for field in fields(Batch)})
    return batch


def _plain(batch: Batch, metadata: Mapping[str, str]) -> dict[str, Any]:
    """Return the file's plain data: the decoded metadata, with the batch's model config unless it has a context."""
    plain = {key: json.loads(text) for key, text in metadata.items()}
    return {"context": plain["context"] if "context" in plain else context_to_save(with_token_strings(batch))} | plain


def _with_snapshot(batch: Batch, tensors: Mapping[str, Any], plain: dict[str, Any]) -> dict[str, Any]:
    """Add the layout and masks to the plain data, unless the batch is too long to be opened as a dump."""
    if not batch.has_snapshot or batch.layout.length > bounds.TOKENS:
        return plain
    return plain | {SNAPSHOT_KEY: snapshot_of(batch, dump_of({**plain, **tensors}))}
