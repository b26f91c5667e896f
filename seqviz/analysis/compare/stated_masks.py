"""Switches for the mask that a config states under `attention`: window, chunks, sinks and bidirectional prompt."""

from collections.abc import Callable

from seqviz.analysis.compare.switches import Overrides, Switch
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.formats.config.stated_mask import FULL, StatedMask

_NO_PATTERN: Overrides = {"layer_types": [], "sliding_window_pattern": None, "max_window_layers": None}
_NO_WINDOW = {"sliding_window": None, "num_sink_tokens": 0}


def mask_switches(batch: Batch) -> dict[str, Switch]:
    """List the switches by name. By default, each turns off what the config has, and turns on what it lacks."""
    stated = getattr(batch.config.spec, "attention", None) if batch.config else None
    if not isinstance(stated, StatedMask):
        return {}
    suggested = str(max(1, int(batch.layout.document_lens.max()) // 4))

    def made_full(layer_type: str) -> Overrides:
        """Give full attention to the layers of this type."""
        return {"layer_types": [FULL if name == layer_type else name for name in stated.layer_types]}

    def window(size: int) -> Overrides:
        if not size:
            return _NO_WINDOW | made_full("sliding_attention")
        overrides: Overrides = {"sliding_window": size, "use_sliding_window": True}
        if not stated.window:  # a new window applies to every layer
            overrides |= _NO_PATTERN | {"attention_chunk_size": None}
        return overrides

    def chunks(size: int) -> Overrides:
        if not size:
            return {"attention_chunk_size": None} | made_full("chunked_attention")
        overrides: Overrides = {"attention_chunk_size": size}
        if not stated.attention_chunk_size:  # new chunks apply to every layer
            overrides |= _NO_PATTERN | _NO_WINDOW
        return overrides

    window_default = "" if stated.window else suggested
    chunk_default = "" if stated.attention_chunk_size else suggested
    switches = {
        "sliding window": _size_switch(window, "Keys in the window", "b_sliding", window_default),
        "chunks": _size_switch(chunks, "Tokens in a chunk", "b_chunk", chunk_default),
        "bidirectional prompt": Switch.to({"attention": {"prefix_lm": not stated.prefix_lm}}),
    }
    if stated.window:
        default = "" if stated.num_sink_tokens else "4"
        switches["sinks"] = _size_switch(lambda size: {"num_sink_tokens": size}, "Sink tokens", "b_sinks", default)
    if len(batch.distinct_layers) > 1 and (stated.window or stated.attention_chunk_size):
        switches["layer types"] = Switch(
            lambda choice: {"attention": {"layer_types": [choice]}},
            "On every layer",
            "b_layer_type",
            tuple(dict.fromkeys(layer.name for layer in batch.distinct_layers))[::-1],
        )
    return switches


def _size_switch(attention_overrides: Callable[[int], Overrides], label: str, key: str, default: str) -> Switch:
    """Make a switch whose value is a number of tokens. An empty field counts as 0."""

    def overrides(text: str) -> Overrides:
        size = text.strip() or "0"
        if not size.isdecimal() or len(size) >= 10:
            raise SeqvizError(f"{text[:40]!r} is no number of tokens. Give a whole number, or nothing.")
        return {"attention": attention_overrides(int(size))}

    return Switch(overrides, label, key, default=default, hint="Empty means none.")
