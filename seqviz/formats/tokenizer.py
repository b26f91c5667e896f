"""Loading a tokenizer with its special tokens and chat template, from wherever the user keeps it."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from seqviz.core import limits
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.tokenizer import Tokenizer, default_template, refusing_failures
from seqviz.core.validation.fields import display_value
from seqviz.formats.config.decoding import decode
from seqviz.formats.tokenizer_panics import without_panic_report

MAIN_FILE = "tokenizer.json"
# The files beside tokenizer.json that name special tokens and the chat template. Later ones win, as in transformers.
SIDE_FILES = ("tokenizer_config.json", "generation_config.json", "chat_template.json", "chat_template.jinja")

_HUB_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")
_SPECIAL_TOKEN_NAMES = tuple(
    f"{name}_token" for name in ("bos", "eos", "pad", "unk", "sep", "cls", "image", "video", "audio")
)
_COPIES: WeakKeyDictionary[Any, Tokenizer] = WeakKeyDictionary()


def load_tokenizer(source: Any) -> Tokenizer:
    """Load from a transformers tokenizer or processor, a folder, a tokenizer.json or a Hugging Face name."""
    if isinstance(source, Tokenizer):
        return source
    if not isinstance(source, str | os.PathLike):
        return _from_object(source)
    path = Path(source)
    if os.path.isdir(path):
        path /= MAIN_FILE
    elif not os.path.exists(path) and path.suffix != ".json":
        return tokenizer_from_hub(str(source))
    beside = [path.with_name(name) for name in SIDE_FILES] if path.name == MAIN_FILE else []
    tokenizer = _parsed_once(path.name, _read(path))
    return with_side_files(tokenizer, {side_file.name: _read(side_file) for side_file in beside if side_file.is_file()})


def tokenizer_from_json(name: str, data: bytes) -> Tokenizer:
    with error_location(name):
        text = decode(data)
        with without_panic_report():
            return Tokenizer(name, _backend(text))


@lru_cache(maxsize=2)
def _parsed_once(name: str, data: bytes) -> Tokenizer:
    """`check` runs in loops, and parsing takes far longer than reading the file again."""
    return tokenizer_from_json(name, data)


def tokenizer_from_hub(name: str) -> Tokenizer:
    """Download a tokenizer. This is the one place where seqviz uses the network, and only if the user names a model."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    if not _HUB_NAME.fullmatch(name):
        raise SeqvizError(
            f"{display_value(name)} is not a Hugging Face name. Write one like Qwen/Qwen3-VL-8B-Instruct."
        )
    try:
        path, beside = hf_hub_download(name, MAIN_FILE), {}
        for file_name in SIDE_FILES:
            with suppress(EntryNotFoundError):
                beside[file_name] = hf_hub_download(name, file_name)
    except Exception as error:  # offline, gated and missing models each raise something else
        raise SeqvizError(
            f"The tokenizer of {name} could not be fetched ({type(error).__name__}). "
            "Check the name and the network, or give its tokenizer.json."
        ) from None
    tokenizer = _parsed_once(name, _read(Path(path)))
    return with_side_files(tokenizer, {file_name: _read(Path(side_path)) for file_name, side_path in beside.items()})


def _from_object(source: Any) -> Tokenizer:
    """Copy a transformers tokenizer, a processor that holds one, or a bare `tokenizers.Tokenizer`."""
    inner = getattr(source, "tokenizer", source) if not hasattr(source, "backend_tokenizer") else source
    backend = getattr(inner, "backend_tokenizer", inner)
    if not hasattr(backend, "to_str"):
        raise SeqvizError(
            f"tokenizer: a {type(source).__name__} has no tokenizer.json behind it. Give a fast transformers "
            "tokenizer or its processor, a folder, a tokenizer.json or a Hugging Face name."
        )
    # The user's tokenizer may truncate or pad, so we work on a copy. The copy is cached, because making it takes a
    # second and checks run in training loops.
    tokenizer = _COPIES.get(inner) if inner is not backend else None
    added_tokens = {number: token.content for number, token in backend.get_added_tokens_decoder().items()}
    if tokenizer is None or tokenizer.added_tokens != added_tokens:
        with refusing_failures("tokenizer: this one cannot be copied", "Give its folder or its tokenizer.json."):
            text = backend.to_str()
        tokenizer = Tokenizer(getattr(inner, "name_or_path", "") or type(source).__name__, _backend(text))
        if inner is not backend:
            _COPIES[inner] = tokenizer
    for holder in (inner, source):
        attributes = {key: getattr(holder, key, None) for key in (*_SPECIAL_TOKEN_NAMES, "chat_template")}
        tokenizer = _with_settings(tokenizer, {**getattr(holder, "special_tokens_map", {}), **attributes})
    return tokenizer


def with_side_files(tokenizer: Tokenizer, files: Mapping[str, bytes]) -> Tokenizer:
    """Apply the settings in those of `files` that are `SIDE_FILES`."""
    for name in (name for name in SIDE_FILES if name in files):
        with error_location(name):
            text = decode(files[name])
            settings = {"chat_template": text} if name.endswith(".jinja") else _settings(text)
        tokenizer = _with_settings(tokenizer, settings)
    return tokenizer


def _with_settings(tokenizer: Tokenizer, settings: Mapping[str, Any]) -> Tokenizer:
    """Take the special tokens, the chat template and the stop ids from a config's settings."""
    extra = settings.get("extra_special_tokens")
    named = {
        key: text
        for key, value in {**(extra if isinstance(extra, Mapping) else {}), **settings}.items()
        if key.endswith("_token") and (text := _token_text(value))
    }
    stops = settings.get("eos_token_id")
    stops = tuple(token_id for token_id in (stops if isinstance(stops, list) else [stops]) if type(token_id) is int)
    return replace(
        tokenizer,
        named_tokens={**tokenizer.named_tokens, **named},
        chat_template=default_template(settings.get("chat_template")) or tokenizer.chat_template,
        stop_ids=stops or tokenizer.stop_ids,
    )


def _backend(text: str) -> Any:
    """Parse a tokenizer.json, with truncation and padding turned off."""
    import tokenizers

    with refusing_failures("this is not a tokenizer.json", "Use the file from the model's folder."):
        backend = tokenizers.Tokenizer.from_str(text)
    backend.no_truncation()
    backend.no_padding()
    return backend


def _read(path: Path) -> bytes:
    try:
        with error_location(path.name), path.open("rb") as stream:
            limits.require_within(path.stat().st_size, limits.FILE_BYTES, "bytes", "Use a smaller file.")
            return stream.read(limits.FILE_BYTES if not path.is_file() else -1)
    except OSError as error:
        raise SeqvizError(f"{path}: this file cannot be opened ({error.strerror}). Check the path.") from None


def _settings(text: str) -> Mapping[str, Any]:
    try:
        if isinstance(settings := json.loads(text), Mapping):
            return settings
        cause = "it holds no map"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise SeqvizError(f"this is not a JSON object ({cause}). Use the file from the model's folder.")


def _token_text(value: Any) -> str:
    """Return the text of a special token, which may be a string, an `AddedToken` or the dict of one."""
    text = value.get("content") if isinstance(value, Mapping) else getattr(value, "content", value)
    return text if isinstance(text, str) else ""
