"""Run a miniature of each of transformers' architectures, and write down what it does with a packed batch.

`python -m scripts.measure_architectures [--common] [MODEL_TYPE…]` writes the package's table for the installed release
of transformers, and docs/reference/architectures.md.
"""

import argparse
import inspect
import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from scripts.architectures_page import write_page
from seqviz.core.batch.layers import LayerKind
from seqviz.core.masks.leaks import leaks
from seqviz.formats.dumps.architectures import KERNELS, TABLES, Architecture
from seqviz.tracing import trace
from seqviz.tracing.miniature import Miniature, causal_architectures, miniature
from seqviz.tracing.miniature.building import MiniaturePlan, planned
from tests.tracing.truth import dependence

_OTHERS = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "distilbert", "albert", "modernbert", "deberta-v2")
COMMON = (
    *("llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_5_text"),
    *("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "gemma2", "gemma3", "gemma3_text", "phi3", "gpt_oss", "deepseek_v3"),
    *("glm4_moe", "olmo2", "granite", "smollm3", "gpt2", "gpt_neox", "olmoe", "granitemoe", "phimoe", "stablelm"),
    *("nemotron", "persimmon", "gptj", "codegen", "bloom"),
)
_IDS = torch.tensor([[11, 12, 13, 14, 15, 16]])
_RESTARTING = torch.tensor([[0, 1, 2, 0, 1, 2]])
_OFFSETS = torch.tensor([0, 3, 6], dtype=torch.int32)
_VARLEN = {"cu_seq_lens_q": _OFFSETS, "cu_seq_lens_k": _OFFSETS, "max_length_q": 3, "max_length_k": 3}
_BLOCKS = torch.block_diag(*[torch.ones(3, 3).tril()] * 2)[None, None]
_MASK = (1 - _BLOCKS) * torch.finfo(torch.float32).min
_STATE_HINT = re.compile(r"[cC]onv1d\(|linear_attention|class \w*(Mamba|Rwkv|LSTM)")
# Their default configs lack one of the kinds of layer that the published models have.
_HYBRIDS: dict[str, dict[str, Any]] = {
    "bamba": {"num_hidden_layers": 2, "attn_layer_indices": [1]},
    "lfm2": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "granitemoehybrid": {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]},
    "jamba": {"num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
    "zamba": {"num_hidden_layers": 4, "layers_block_type": ["mamba", "hybrid"] * 2},
    "zamba2": {"num_hidden_layers": 2, "layers_block_type": ["mamba", "hybrid"]},
    "recurrent_gemma": {"num_hidden_layers": 3},
    **{name: {"num_hidden_layers": 2} for name in ("mamba", "mamba2", "falcon_mamba", "falcon_h1", "rwkv", "xlstm")},
}
_STATES: tuple[LayerKind, ...] = ("recurrent", "convolution")


def _reads(small: Miniature, **inputs: Any) -> Any:
    with small.running():
        return dependence(small.model, small.inputs({"input_ids": _IDS, "use_cache": False} | inputs))


def _traced(small: Miniature, **inputs: Any) -> Any:
    batch = {"input_ids": _IDS, "position_ids": _RESTARTING, "use_cache": False} | inputs
    with small.running():
        return trace(small.model, small.inputs(batch))


def _holds(probe: Callable[[], Any]) -> bool:
    """A model that refuses an input does not honour it."""
    with suppress(Exception):
        return bool(probe())
    return False


def _separates(small: Miniature, stateful: bool, **inputs: Any) -> bool:
    """Whether attention keeps the two documents apart. A state hides that from gradients, so there it is recorded."""
    if not stateful:
        return _holds(lambda: not _reads(small, **{"position_ids": _RESTARTING} | inputs)[3:, :3].any())

    def recorded() -> bool:
        small.hide_boundaries_from_states()
        batch = _traced(small, **inputs)
        layers = [each for each in batch.distinct_layers if each.kind == "attention" and each.basis == "measured"]
        return bool(layers) and not any(leaks(each.mask, batch.layout).count() for each in layers)

    return _holds(recorded)


def _output(small: Miniature, **inputs: Any) -> torch.Tensor:
    with small.running(), torch.no_grad():
        output = small.model(**inputs)[0]
    return output.reshape(-1, output.shape[-1])[-1]


def _positions(small: Miniature) -> dict[str, Any]:
    """Absolute positions change the output when all are raised alike."""

    def differs(**inputs: Any) -> bool:
        plain = _output(small, input_ids=_IDS)
        return bool((_output(small, **inputs) - plain).norm() > 1e-3 * plain.norm())

    padded = {
        "input_ids": torch.nn.functional.pad(_IDS, (3, 0), value=9),
        "attention_mask": (torch.arange(9) > 2)[None].long(),
    }
    counts = _holds(lambda: differs(**padded))
    absolute = counts or _holds(lambda: differs(input_ids=_IDS, position_ids=torch.arange(7, 13)[None]))
    return {"position_embedding": "absolute" if absolute else "rotary", "counts_padding": counts or not absolute}


def _source(plan: MiniaturePlan) -> str:
    return inspect.getsource(sys.modules[plan.model_class.__module__])


def _may_carry_state(plan: MiniaturePlan) -> bool:
    return bool(_STATE_HINT.search(_source(plan)))


def _shallow(name: str, plan: MiniaturePlan) -> list[dict[str, Any]]:
    """Settings to try, the quickest first. Each keeps one layer of every type."""
    text = plan.values.get("text_config") or plan.values
    if name in _HYBRIDS:
        if name == "granitemoehybrid" and "linear_attention" not in _source(plan):
            return [_HYBRIDS[name] | {"layer_types": ["mamba", "attention"]}]  # as earlier releases name them
        return [_HYBRIDS[name]]
    if "decoder_layers" in text:
        return [{"encoder_layers": 2, "decoder_layers": 2, "is_decoder": True, "is_encoder_decoder": False}, {}]
    if types := list(dict.fromkeys(text.get("layer_types") or ())):
        own = types * 2 if len(types) == 1 else types
        return [{"num_hidden_layers": len(own), "layer_types": own}, {"num_hidden_layers": 8}, {}]
    return [{}] if _may_carry_state(plan) else [{"num_hidden_layers": 2}, {}]


def measured(name: str) -> Architecture:
    plan = planned(name, "eager")
    text = plan.values.get("text_config") or plan.values
    decoder = {"is_decoder": text["is_decoder"]} if "is_decoder" in text else {}

    def build(kernel: str, values: dict[str, Any]) -> Miniature:
        nested = values and "text_config" in plan.values
        return miniature({"model_type": name} | ({"text_config": values} if nested else decoder | values), kernel)

    for settings in _shallow(name, plan):
        with suppress(Exception):
            _reads(eager := build("eager", settings))
            break
    else:
        _reads(eager := miniature(name, "eager"))

    @cache
    def small(kernel: str, **values: Any) -> Miniature:
        return eager if kernel == "eager" and not values else build(kernel, settings | values)

    names = (eager.values.get("text_config") or eager.values).get("layer_types") or ()
    kinds: list[Any] = ["attention"]
    if _may_carry_state(plan) or not _separates(eager, False):
        first = _traced(eager)
        kinds = [first.layer(number).kind for number in range(first.num_layers)]
    states = tuple(kind for kind in _STATES if kind in kinds)

    kernels = tuple(kernel for kernel in KERNELS if _holds(lambda: _reads(small(kernel)).any()))  # noqa: B023

    def separating(**inputs: Any) -> tuple[str, ...]:
        return tuple(kernel for kernel in kernels if _separates(small(kernel), bool(states), **inputs))

    def causal(each: Miniature) -> bool:
        return not np.triu(_reads(each), 1).any()

    rows: dict[str, Any] = {}
    plain = separating()
    if "vision_config" in plan.values and len(plain) < len(kernels):
        four = {"position_ids": _RESTARTING.expand(4, 1, 6)}
        rows = four if len(separating(**four)) > len(plain) else {}
    as_decoder = causal(eager)
    types = {"token_type_ids": torch.tensor([[0, 1, 1, 1, 0, 0]])}
    found = Architecture(
        kernels=kernels,
        causal=causal(small("eager", is_decoder=False)) if text.get("is_decoder") else as_decoder,
        causal_as_decoder=as_decoder,
        reads_positions=separating(**rows) if rows else plain,
        despite_cache=separating(use_cache=True, **rows),
        reads_offsets="flash" in kernels and _separates(small("flash"), bool(states), **_VARLEN, **_run_on(states)),
        needs_text_row=bool(rows),
        obeys_4d_mask=_separates(eager, bool(states), attention_mask=_MASK, **_run_on(states)),
        states=states,
        layer_types=tuple(dict.fromkeys(names)) if len(set(names)) > 1 else (),
        attends="attention" in kinds,
        window_on_every_layer=bool(names) or _holds(lambda: not _reads(small("eager", sliding_window=2))[5, 0]),
        images_see_themselves=as_decoder
        and "vision_config" in plan.values
        and _holds(lambda: _reads(eager, **types)[1, 3]),
        layer_kinds={
            own: kind
            for own, kind in zip(names, kinds, strict=False)
            if kind != "attention" and len(names) == len(kinds)
        },
    )
    return found if states else replace(found, **_positions(eager))


def _run_on(states: tuple[str, ...]) -> dict[str, Any]:
    """Positions that give nothing away. A trace needs them to tell the documents, so there they stay."""
    return {} if states else {"position_ids": torch.arange(6)[None]}


def _flash_starts_at_zero() -> bool:
    """Under such a release, a row whose samples both start at position 2 is not split."""
    small = miniature({"model_type": "llama", "num_hidden_layers": 1}, "flash")
    assert _separates(small, False)
    return not _separates(small, False, position_ids=_RESTARTING + 2)


def _write(path: Path, table: dict[str, Any]) -> None:
    """One line for each architecture, so that two tables can be compared with diff."""
    entries = sorted(table["architectures"].items())
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(own)}" for name, own in entries)
    head = json.dumps({"flash_starts_at_zero": table["flash_starts_at_zero"], "refused": sorted(table["refused"])})
    path.write_text(f'{head[:-1]}, "architectures": {{\n{lines}\n}}}}\n', encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_types", nargs="*", help="measure only these, and keep the table's other entries")
    parser.add_argument("--common", action="store_true", help="measure only the common architectures")
    arguments = parser.parse_args()
    names = arguments.model_types or (COMMON if arguments.common else sorted({*causal_architectures(), *_OTHERS}))

    path = TABLES / f"{transformers.__version__}.json"
    table = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {"architectures": {}, "refused": []}
    table |= {"flash_starts_at_zero": _flash_starts_at_zero(), "refused": set(table["refused"])}
    usual = asdict(Architecture())
    for name in names:
        if name not in transformers.CONFIG_MAPPING:
            continue
        table["refused"].discard(name)
        try:
            own = {key: value for key, value in asdict(measured(name)).items() if value != usual[key]}
            table["architectures"][name] = own
        except Exception as error:  # each architecture has its own ways to refuse a probe
            table["architectures"].pop(name, None)
            table["refused"].add(name)
            own = {"refused": str(error)[:200]}
        print(name, own, flush=True)
        _write(path, table)
    write_page()


if __name__ == "__main__":
    main()
