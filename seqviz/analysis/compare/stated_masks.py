"""The parts of a stated mask that Compare can flip."""

from collections.abc import Callable

from seqviz.analysis.compare.switches import Overrides, Switch
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.formats.config.stated_mask import FULL, StatedMask

_NO_PATTERN: Overrides = {"layer_types": [], "sliding_window_pattern": None, "max_window_layers": None}
_NO_WINDOW = {"sliding_window": None, "num_sink_tokens": 0}


def mask_switches(batch: Batch) -> dict[str, Switch]:
    """A size that the config states is flipped off by default, and one that it lacks is flipped on."""
    stated = getattr(batch.config.spec, "attention", None) if batch.config else None
    if not isinstance(stated, StatedMask):
        return {}
    suggested = str(max(1, int(batch.layout.document_lens.max()) // 4))

    def without(name: str) -> Overrides:
        return {"layer_types": [FULL if each == name else each for each in stated.layer_types]}

    def window(size: int) -> Overrides:
        if not size:
            return _NO_WINDOW | without("sliding_attention")
        on_every_layer = {} if stated.window else _NO_PATTERN | {"attention_chunk_size": None}
        return {"sliding_window": size, "use_sliding_window": True} | on_every_layer

    def chunks(size: int) -> Overrides:
        if not size:
            return {"attention_chunk_size": None} | without("chunked_attention")
        return {"attention_chunk_size": size} | ({} if stated.attention_chunk_size else _NO_PATTERN | _NO_WINDOW)

    found = {
        "sliding window": _sized(window, "Keys in the window", "b_sliding", "" if stated.window else suggested),
        "chunks": _sized(chunks, "Tokens in a chunk", "b_chunk", "" if stated.attention_chunk_size else suggested),
        "bidirectional prompt": Switch.to({"attention": {"prefix_lm": not stated.prefix_lm}}),
    }
    if stated.window:
        default = "" if stated.num_sink_tokens else "4"
        found["sinks"] = _sized(lambda size: {"num_sink_tokens": size}, "Sink tokens", "b_sinks", default)
    if len(batch.distinct_layers) > 1 and (stated.window or stated.attention_chunk_size):
        found["layer types"] = Switch(
            lambda choice: {"attention": {"layer_types": [choice]}},
            "On every layer",
            "b_layer_type",
            tuple(dict.fromkeys(layer.name for layer in batch.distinct_layers))[::-1],
        )
    return found


def _sized(overrides: Callable[[int], Overrides], label: str, key: str, default: str) -> Switch:
    def of_text(text: str) -> Overrides:
        if not ((size := text.strip() or "0").isdecimal() and len(size) < 10):
            raise SeqvizError(f"{text[:40]!r} is no number of tokens. Give a whole number, or nothing.")
        return {"attention": overrides(int(size))}

    return Switch(of_text, label, key, default=default, hint="Empty means none.")
