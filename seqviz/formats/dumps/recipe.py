"""What a saved batch was packed from: its config, its tokenizer and the files that the config names.

A system's pages and clocks need more than a layout, and only its packer knows what. So a snapshot keeps the packer's
inputs, and the batch is packed again when a view asks for it. Checks never do: they read the saved layout and masks.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.tokenizer import Tokenizer
from seqviz.formats.configs import config_of, pack_config
from seqviz.formats.dumps import records
from seqviz.formats.dumps.schemas import Stored
from seqviz.formats.tokenizer import tokenizer_from_json

_MOST_BYTES = 48 * 1024**2  # before compression; safetensors refuses a header of 100 MB


class _TokenizerSettings(Stored):
    """All of a `Tokenizer` but its tokenizer.json."""

    name: str
    named_tokens: dict[str, str]
    chat_template: str
    stop_ids: tuple[int, ...]


class Recipe(Stored):
    """The inputs of a packer. A reopened batch has one among its parts, so that saving it again keeps them."""

    files: str  # compressed: "config", "tokenizer", and "attachment N" for each attachment
    attachment_names: tuple[str, ...]
    tokenizer: _TokenizerSettings | None


def recipe_of(batch: Batch) -> Recipe | None:
    """Return what `batch` was packed from, or None if it has no config or its inputs are too large to save."""
    if batch.config is None:
        return batch.part(Recipe)
    files = {"config": json.dumps(batch.config.data, default=_as_plain_data, skipkeys=True).encode()}
    settings = None
    if tokenizer := batch.context.tokenizer:
        files["tokenizer"] = tokenizer.backend.to_str().encode()
        settings = _TokenizerSettings.model_validate(tokenizer, from_attributes=True)
    # The app attaches every file that was opened. Only those that this config names belong in its file.
    named = {name for path in batch.config.spec.files() for name in (path, PureWindowsPath(path).name)}
    attachment_names = tuple(name for name in batch.context.attachments if name in named)
    for number, name in enumerate(attachment_names):
        files[f"attachment {number}"] = batch.context.attachments[name]
    if sum(map(len, files.values())) > _MOST_BYTES:
        return None
    compressed = records.packed({key: np.frombuffer(content, dtype=np.uint8) for key, content in files.items()})
    return Recipe(files=compressed, attachment_names=attachment_names, tokenizer=settings)


def packed_again(saved: Batch) -> Batch | None:
    """Pack a reopened batch from its recipe.

    Returns:
        None if it has no recipe, or if packing no longer gives the saved layout: its system may be missing, or may
        have changed. Pages must not show another batch than the one that is checked.
    """
    recipe = saved.part(Recipe)
    if recipe is None:
        return None
    try:
        data, context = _inputs(recipe, saved.context.device)
        packed = pack_config(config_of(data), context)
        return packed if records.as_text(packed.layout) == records.as_text(saved.layout) else None
    except SeqvizError:
        return None


def _inputs(recipe: Recipe, device: str) -> tuple[Any, PackContext]:
    try:
        files = {key: content.tobytes() for key, content in records.unpacked(recipe.files).items()}
        data = json.loads(files["config"])
        attachments = {name: files[f"attachment {number}"] for number, name in enumerate(recipe.attachment_names)}
        tokenizer = None
        if settings := recipe.tokenizer:
            backend = tokenizer_from_json(settings.name, files["tokenizer"]).backend
            tokenizer = Tokenizer(backend=backend, **dict(settings))
    except Exception:  # damage can lie anywhere in it
        raise SeqvizError("its saved config is damaged.") from None
    return data, PackContext(device, tokenizer, attachments)


def _as_plain_data(value: Any) -> Any:
    """A config that was written in Python may hold arrays and ranges, and one in YAML may hold dates."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) else str(value)
