"""Links that share a config and a view of it in a URL's query string. docs/reference/links.md gives the format."""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from seqviz.core import limits
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.masks.mask import Span
from seqviz.formats.files import File

VERSION = "1"
_SPAN_PARAMETERS = ("q", "k")
_FLAG_PARAMETERS = ("declared", "tiles")
_DAMAGED = "The link is damaged or cut short. Ask for the whole address, or for the config file."


@dataclass(frozen=True)
class View:
    """Which part of a batch's mask the user is looking at. The fields' names are the link's parameters."""

    q: Span | None = None  # the queries that are shown; None means all
    k: Span | None = None  # the keys that are shown; None means all
    layer: int = 0
    declared: bool = False  # whether to show the mask that the layout declares, in place of the layer's
    tiles: bool = False  # whether to show the kernel's tiles
    query: int | None = None  # the selected query
    key: int | None = None  # the selected key

    def spans(self, length: int) -> tuple[Span, Span]:
        return self.q or (0, length), self.k or (0, length)

    def fitted(self, batch: Batch) -> "View":
        """Reset whatever lies outside this batch to its default."""
        length = batch.layout.length
        q, k = (span if span and 0 <= span[0] < span[1] <= length else None for span in (self.q, self.k))
        query, key = (token if token is not None and 0 <= token < length else None for token in (self.query, self.key))
        layer = self.layer if 0 <= self.layer < batch.num_layers else 0
        return replace(self, q=q, k=k, query=query, key=key, layer=layer)


def view_parameters(view: View) -> dict[str, str]:
    """Write the fields that differ from their defaults: `View(q=(0, 8), layer=1)` gives `q=0-8` and `layer=1`."""
    parameters = {}
    for name, value in vars(view).items():
        if value != getattr(View(), name):
            parameters[name] = "{}-{}".format(*value) if name in _SPAN_PARAMETERS else str(int(value))
    return parameters


def read_view(parameters: Mapping[str, str]) -> View:
    """Read what `view_parameters` wrote. Other parameters are ignored."""
    if parameters.get("v", VERSION) != VERSION:
        raise SeqvizError(
            f"The link has version {parameters['v'][:20]!r}, but this seqviz reads {VERSION}. Upgrade it."
        )
    values: dict[str, Any] = {}
    for name in vars(View()).keys() & parameters.keys():
        parts = parameters[name].split("-")
        is_span = name in _SPAN_PARAMETERS
        if len(parts) != (2 if is_span else 1) or not all(part.isdecimal() and len(part) < 12 for part in parts):
            expected = "a span such as 0-128" if is_span else "a number"
            raise SeqvizError(f"The link's `{name}` is not {expected}. {_DAMAGED}")
        numbers = tuple(map(int, parts))
        if is_span:
            values[name] = numbers
        elif name in _FLAG_PARAMETERS:
            values[name] = bool(numbers[0])
        else:
            values[name] = numbers[0]
    return View(**values)


def encode_batch(batch: Batch) -> str:
    """Compress the batch's config into text for a URL. Raise `SeqvizError` if no link can hold this batch."""
    config = batch.config
    if config is None:
        raise SeqvizError("A link holds a config, and this batch has none. Send its file or a report.")
    if batch.context.attachments and any(
        name in json.dumps(config.data, ensure_ascii=False) for name in batch.context.attachments
    ):
        raise SeqvizError("A link cannot hold this batch's sound files. Send them with the config, or send a report.")
    data: Any = config.data
    if tokenizer := batch.context.tokenizer:
        # Whoever opens the link has no tokenizer, so captions travel as their ids.
        data = _with_ids(
            data, {text.caption: text.token_ids(tokenizer) for text in config.spec.texts() if text.caption}
        )
    # The text as the user wrote it is preferred, since it keeps their comments.
    as_written = config.source and config.source.data == data
    text = (config.source.text if config.source and as_written else json.dumps(data)).encode(errors="replace")
    encoded = base64.urlsafe_b64encode(zlib.compress(text[: limits.LINK_CONFIG_BYTES + 1], 9)).decode().rstrip("=")
    if len(text) > limits.LINK_CONFIG_BYTES or len(encoded) > limits.LINK_CHARACTERS:
        raise SeqvizError("This batch is too large for a link. Send its config or a report.")
    return encoded


def _with_ids(value: Any, ids: Mapping[str, Any]) -> Any:
    """Replace every caption in a config's data with `{"ids": [...]}`. `ids` maps captions to their token ids."""
    if isinstance(value, Mapping):
        if isinstance(value.get("caption"), str) and value["caption"] in ids:
            return _with_ids(value["caption"], ids)
        return {key: inner if key in ("name", "description") else _with_ids(inner, ids) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_with_ids(inner, ids) for inner in value]
    return {"ids": list(ids[value])} if isinstance(value, str) and value in ids else value


def decode_config(encoded: str) -> File:
    """Decompress a link's config into a file, which is then read like any upload."""
    limits.require_within(len(encoded), limits.LINK_CHARACTERS, "characters in a link", "Ask for the config file.")
    try:
        stream = zlib.decompressobj()
        content = stream.decompress(base64.urlsafe_b64decode(encoded + "==="), limits.LINK_CONFIG_BYTES + 1)
    except (ValueError, zlib.error):
        raise SeqvizError(_DAMAGED) from None
    limits.require_within(len(content), limits.LINK_CONFIG_BYTES, "bytes of config in a link", "Ask for the file.")
    if not stream.eof:
        raise SeqvizError(_DAMAGED)
    return File("linked config", content)
