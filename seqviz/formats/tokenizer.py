"""A tokenizer with its special tokens and chat template, from wherever the user keeps it."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from seqviz.core import limits
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.validation.fields import display_value
from seqviz.formats.config.decoding import decode
from seqviz.formats.tokenizer_panics import refusing_failures, without_panic_report

MAIN_FILE = "tokenizer.json"
# Later ones win, as in transformers.
SIDE_FILES = ("tokenizer_config.json", "generation_config.json", "chat_template.json", "chat_template.jinja")

_HUB_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")
_NAMED = tuple(f"{name}_token" for name in ("bos", "eos", "pad", "unk", "sep", "cls", "image", "video", "audio"))
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE writes the bytes that print as themselves, and the others as the characters from 256 on.
_PRINTED = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): byte for byte in _PRINTED} | {
    chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTED)))
}
_PICK_ANOTHER = "Pick another tokenizer."
_COPIES: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Tokenizer:
    name: str
    backend: Any
    named_tokens: Mapping[str, str] = field(default_factory=dict)  # such as `eos_token`, with their text
    chat_template: str = ""
    stop_ids: tuple[int, ...] = ()  # of generation_config.json

    @classmethod
    def of(cls, source: Any) -> "Tokenizer":
        """From a transformers tokenizer or processor, a folder, a tokenizer.json or a Hugging Face name."""
        if isinstance(source, Tokenizer):
            return source
        if not isinstance(source, str | os.PathLike):
            return cls._from_object(source)
        path = Path(source)
        if os.path.isdir(path):
            path /= MAIN_FILE
        elif not os.path.exists(path) and path.suffix != ".json":
            return cls.from_hub(str(source))
        beside = [path.with_name(name) for name in SIDE_FILES] if path.name == MAIN_FILE else []
        return cls.from_json(path.name, _read(path)).with_files({p.name: _read(p) for p in beside if p.is_file()})

    @classmethod
    def from_json(cls, name: str, data: bytes) -> "Tokenizer":
        with error_location(name):
            text = decode(data)
            with without_panic_report():
                return cls(name, _backend(text))

    @classmethod
    def from_hub(cls, name: str) -> "Tokenizer":
        """The one place where seqviz uses the network, and only when the user names a model."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        if not _HUB_NAME.fullmatch(name):
            raise SeqvizError(
                f"{display_value(name)} is not a Hugging Face name. Write one like Qwen/Qwen3-VL-8B-Instruct."
            )
        try:
            path, beside = hf_hub_download(name, MAIN_FILE), {}
            for each in SIDE_FILES:
                with suppress(EntryNotFoundError):
                    beside[each] = hf_hub_download(name, each)
        except Exception as error:  # offline, gated and missing models each raise something else
            raise SeqvizError(
                f"The tokenizer of {name} could not be fetched ({type(error).__name__}). "
                "Check the name and the network, or give its tokenizer.json."
            ) from None
        return cls.from_json(name, _read(Path(path))).with_files({key: _read(Path(p)) for key, p in beside.items()})

    @classmethod
    def _from_object(cls, source: Any) -> "Tokenizer":
        inner = getattr(source, "tokenizer", source) if not hasattr(source, "backend_tokenizer") else source
        backend = getattr(inner, "backend_tokenizer", inner)
        if not hasattr(backend, "to_str"):
            raise SeqvizError(
                f"tokenizer: a {type(source).__name__} has no tokenizer.json behind it. Give a fast transformers "
                "tokenizer or its processor, a folder, a tokenizer.json or a Hugging Face name."
            )
        # A copy, since the user's may truncate or pad. Copying takes a second, and checks run in training loops.
        copy = _COPIES.get(inner) if inner is not backend else None
        if copy is None or copy.get_added_tokens_decoder() != backend.get_added_tokens_decoder():
            with refusing_failures("tokenizer: this one cannot be copied", "Give its folder or its tokenizer.json."):
                text = backend.to_str()
            copy = _backend(text)
            if inner is not backend:
                _COPIES[inner] = copy
        tokenizer = cls(getattr(inner, "name_or_path", "") or type(source).__name__, copy)
        for holder in (inner, source):
            own = {key: getattr(holder, key, None) for key in (*_NAMED, "chat_template")}
            tokenizer = tokenizer._with_settings({**getattr(holder, "special_tokens_map", {}), **own})
        return tokenizer

    def with_files(self, files: Mapping[str, bytes]) -> "Tokenizer":
        """With what the `SIDE_FILES` among these say."""
        tokenizer = self
        for name in (name for name in SIDE_FILES if name in files):
            with error_location(name):
                text = decode(files[name])
                settings = {"chat_template": text} if name.endswith(".jinja") else _settings(text)
            tokenizer = tokenizer._with_settings(settings)
        return tokenizer

    def _with_settings(self, settings: Mapping[str, Any]) -> "Tokenizer":
        extra = settings.get("extra_special_tokens")
        named = {
            key: text
            for key, value in {**(extra if isinstance(extra, Mapping) else {}), **settings}.items()
            if key.endswith("_token") and (text := _token_text(value))
        }
        stops = settings.get("eos_token_id")
        stops = tuple(each for each in (stops if isinstance(stops, list) else [stops]) if type(each) is int)
        return replace(
            self,
            named_tokens={**self.named_tokens, **named},
            chat_template=default_template(settings.get("chat_template")) or self.chat_template,
            stop_ids=stops or self.stop_ids,
        )

    def encode(self, caption: str) -> list[int]:
        return self.encode_with_offsets(caption)[0]

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and the characters that each stands for. No special token is added."""
        with refusing_failures(f"{self.name} cannot encode a caption", _PICK_ANOTHER):
            encoding = self.backend.encode(text, add_special_tokens=False)
            return encoding.ids, encoding.offsets

    def id_of(self, name: str) -> int | None:
        """Of a named token, such as `pad_token`."""
        if name not in self.named_tokens:
            return None
        with refusing_failures(f"{self.name} cannot look up its `{name}`", _PICK_ANOTHER):
            return self.backend.token_to_id(self.named_tokens[name])

    @cached_property
    def added_tokens(self) -> dict[int, str]:
        """The tokens that are never split, by id."""
        return {number: token.content for number, token in self.backend.get_added_tokens_decoder().items()}

    def piece(self, token_id: int) -> bytes | None:
        """What the token adds to running text, as UTF-8. That may be only part of a character."""
        if token_id in self.added_tokens:
            return self.added_tokens[token_id].encode()
        if not 0 <= token_id < 2**32 or (token := self.backend.id_to_token(token_id)) is None:
            return None
        if self._is_byte_level and all(each in _BYTES for each in token):
            return bytes(_BYTES[each] for each in token)
        if byte := _BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(byte[1])
        return self._decoded(token).encode()

    def _decoded(self, token: str) -> str:
        if (decoder := self.backend.decoder) is None:
            return f" {token}"
        with refusing_failures(f"{self.name} cannot decode the token {display_value(token)}", _PICK_ANOTHER):
            # Decoders drop the space before a text's first word, so another token goes first.
            return decoder.decode(["a", token])[1:]

    @cached_property
    def _is_byte_level(self) -> bool:
        return self._decoded("Ċ") == "\n"


def _backend(text: str) -> Any:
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
    text = value.get("content") if isinstance(value, Mapping) else getattr(value, "content", value)
    return text if isinstance(text, str) else ""


def default_template(value: Any) -> str:
    """Some models have several, by name."""
    if isinstance(value, list):
        value = {str(each.get("name")): each.get("template") for each in value if isinstance(each, Mapping)}
    if isinstance(value, Mapping):
        value = value.get("default") or next(iter(value.values()), None)
    return value if isinstance(value, str) else ""
