"""Model and training files. They hold no samples, and set the options of a batch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from itertools import product
from typing import Annotated, Any

from pydantic import BeforeValidator, RootModel

from seqviz.core import limits
from seqviz.core.config.source import ConfigSource
from seqviz.core.errors import SeqvizError
from seqviz.core.validation.fields import Count, Flag, Rate, Size, StrictModel, Word, display_value, normalize_word
from seqviz.core.validation.messages import format_problem, try_validate
from seqviz.core.validation.paths import Path
from seqviz.systems.cosmos.importers import model_keys
from seqviz.systems.cosmos.importers.sizes import Tier
from seqviz.systems.cosmos.importers.values import ABSENT, Provenance, Value, plain, value_at
from seqviz.systems.cosmos.schema import AUGUST_2026, EXPLICIT_TIMES, Attention, CosmosModel, Options, SpecialTokens

_BUDGET = ("options", "max_num_tokens")
ANY_RESOLUTION = ""
_SCOPE = ("attention", "attention_scope")
_NATTEN = ("attention", "natten_parameter_list")


class FileKind(IntEnum):
    """From the most general file to the most particular, which is the order in which they are applied."""

    QWEN = 0
    DIFFUSERS = 1
    COSMOS = 2
    FINE_TUNING = 3


def _by_resolution(value: Any) -> dict[str, Any]:
    return {str(key): each for key, each in value.items()} if isinstance(value, Mapping) else {ANY_RESOLUTION: value}


class ModelFacts(StrictModel):
    """What a model file says that no config holds."""

    resolution: Tier | None = None
    max_samples_per_batch: Size | None = None
    image_token_id: Count | None = None
    video_token_id: Count | None = None
    patch_size: Size | None = None
    spatial_merge_size: Size | None = None
    tokens_per_second: Rate | None = None
    temporal_patch_size: Size | None = None
    model_type: str | None = None
    multiview: Flag | None = None
    flex_backend: Annotated[str | None, Word] = None
    lidar_fps: Rate | None = None
    uniae_chunk_frames: Annotated[dict[str, Size] | None, BeforeValidator(_by_resolution)] = None


_SECTIONS: dict[str, type[StrictModel]] = {
    "options": Options,
    "special_tokens": SpecialTokens,
    "attention": Attention,
    "model": CosmosModel,
    "facts": ModelFacts,
}


@dataclass(frozen=True, eq=False)
class ModelFile:
    name: str
    kind: FileKind
    data: Mapping[str, Any]
    values: tuple[Value, ...]
    model_config: Mapping[str, Any]  # those of `Facts` that the file gives
    notes: tuple[str, ...]
    preset: str | None  # the published model that the file names, if any


def read_model(source: ConfigSource) -> ModelFile | None:
    parts = list(_parts(source.data)) if isinstance(source.data, Mapping) else []
    if not parts:
        return None
    values: dict[Path, Value] = {}
    notes, problems = [], []
    for _, root, keys in parts:
        for key, target in keys.items():
            path, (section, name) = (*root, *key.split(".")), target.split(".")
            given, detail = value_at(source.data, path), f"`{key}`"
            if name == "eos_token_id" and isinstance(given, list) and given:
                given = given[0]
            if isinstance(given, str) and ("${" in given or given == "???"):
                notes.append(
                    f"{source.name}: {detail} is {display_value(given)}, which is not expanded, so it sets nothing."
                )
            elif given in (-1, "-1"):  # Cosmos's word for "no limit" and "automatic"
                if (section, name) == _BUDGET:
                    values.setdefault(_BUDGET, Value(_BUDGET, None, Provenance.FILE, detail))
            elif given not in (ABSENT, None, "") or (given is None and (section, name) == _NATTEN):
                read, found = try_validate(_field(section, name), given)
                problems += [format_problem(source.place(path), (*path, *inner), text) for inner, text in found]
                if read is not None:
                    values[section, name] = Value((section, name), plain(read.root), Provenance.FILE, detail)
    if problems:
        raise SeqvizError(problems)
    kind = max(kind for kind, _, _ in parts)
    values |= {each.path: each for each in _implied(source, kind, values)}
    model_config = {str(path[1]): values.pop(path).value for path in list(values) if path[0] == "facts"}
    own = tuple(replace(each, source=source.name) for each in values.values())
    return ModelFile(source.name, kind, source.data, own, model_config, tuple(notes), _preset(source.data))


def _parts(data: Mapping[str, Any]) -> Iterator[tuple[FileKind, Path, Mapping[str, str]]]:
    """Each table of keys that suits the file, with where its keys start. A checkpoint's config suits several."""

    def has(*path: str) -> bool:
        return isinstance(value_at(data, path), Mapping)

    is_qwen = "qwen" in str(data.get("model_type")).lower() or "vision_start_token_id" in data
    if (has("text_config") or has("vision_config")) and (is_qwen or "mrope_section" in str(data.get("text_config"))):
        # Before Qwen3, the text model's keys stood at the top.
        yield FileKind.QWEN, (), model_keys.QWEN | model_keys.QWEN_TEXT
        yield FileKind.QWEN, ("text_config",), model_keys.QWEN_TEXT
    elif any(key in ("latent_patch_size", "base_fps") or str(key).startswith("unified_3d_mrope_") for key in data):
        yield FileKind.DIFFUSERS, (), model_keys.DIFFUSERS
    heads = {key.partition(".")[0] for key in model_keys.COSMOS}
    if has("model", "config") and heads & data["model"]["config"].keys():
        yield FileKind.COSMOS, ("model", "config"), _cosmos_keys(data["model"]["config"])
        yield FileKind.COSMOS, (), model_keys.DATALOADER
    elif has("dataloader_train") or (has("model") and (has("job") or heads & data["model"].keys())):
        yield FileKind.FINE_TUNING, ("model",), _cosmos_keys(data.get("model"))
        yield FileKind.FINE_TUNING, (), model_keys.DATALOADER


def _cosmos_keys(config: Any) -> Mapping[str, str]:
    mode = value_at(config, ("diffusion_expert_config", "vision_temporal_position_mode"))
    return model_keys.COSMOS | model_keys.UNIAE if normalize_word(mode) == EXPLICIT_TIMES else model_keys.COSMOS


@cache
def _field(section: str, name: str) -> type[RootModel[Any]]:
    """One field of a config as a schema of its own, so that a bad value is reported at its line in the file."""
    field = _SECTIONS[section].model_fields[name]
    annotation: Any = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    return RootModel[annotation]


def _implied(source: ConfigSource, kind: FileKind, values: Mapping[Path, Value]) -> Iterator[Value]:
    """What a file leaves out because its own reader takes it for granted."""
    model = {path[1]: each.value for path, each in values.items() if path[0] == "model"}
    if "head_dim" not in model and {"hidden_size", "num_heads"} <= model.keys():
        detail = "the hidden size over the number of heads"
        yield Value(("model", "head_dim"), model["hidden_size"] // model["num_heads"], Provenance.FILE, detail)
    if kind is FileKind.QWEN and "mrope_section" in model and "mrope_interleaved" not in model:
        third = "qwen3" in str(source.data.get("model_type")).lower()
        detail = "the file does not say; Qwen3 interleaves, and earlier models do not"
        yield Value(("model", "mrope_interleaved"), third, Provenance.ASSUMPTION, detail)
    position_type = ("options", "position_embedding_type")
    expert = value_at(source.data, ("model", "config", "diffusion_expert_config"))
    if isinstance(expert, Mapping) and "position_embedding_type" not in expert:
        detail = "`diffusion_expert_config` has no `position_embedding_type`"
        yield Value(("options", "cosmos_release"), AUGUST_2026, Provenance.FILE, detail)
    if position_type not in values and any(str(path[1]).startswith("unified_3d_mrope_") for path in values):
        detail = "implied by its `unified_3d_mrope_*` keys"
        yield Value(position_type, "unified_3d_mrope", Provenance.FILE, detail)


def _preset(data: Any) -> str | None:
    name = value_at(data, ("model", "config", "vlm_config", "model_name"))
    words = name.lower() if isinstance(name, str) else ""
    return next((preset for preset in ("cosmos3-nano", "cosmos3-super") if preset in words), None)


def model_values(models: Sequence[ModelFile]) -> dict[Path, Value]:
    values = {each.path: each for model in models for each in model.values}
    windows, layers = values.get(_NATTEN), ("model", "num_layers")
    if windows and isinstance(windows.value, list) and windows.value and layers not in values:
        values[layers] = replace(windows, path=layers, value=len(windows.value), detail=f"length of {windows.detail}")
    enabled, name = fact(models, "multiview")
    implementation = ("attention", "implementation")
    if not enabled or (implementation in values and values[implementation].value != "two_way"):
        values.pop(_SCOPE, None)
        return values
    values[implementation] = Value(implementation, "multiview", Provenance.FILE, "`flex_attention.enabled`", name)
    if (backend := fact(models, "flex_backend")[0]) in ("flash", "auto"):
        path = ("attention", "query_block_size")
        detail = f"`flex_attention.backend` is {backend}: 256 with FlashAttention-4 on Blackwell, else 128"
        values[path] = Value(path, 256 if backend == "flash" else 128, Provenance.ASSUMPTION, detail)
    return values


def fact(models: Sequence[ModelFile], name: str) -> tuple[Any, str]:
    """The value in the last file that gives one, with that file's name."""
    return next(
        ((model.model_config[name], model.name) for model in reversed(models) if name in model.model_config), (None, "")
    )


def stacked(models: Sequence[ModelFile]) -> tuple[ModelFile, ...]:
    """In the order in which they apply. A later file takes the place of an earlier one of its kind."""
    return tuple(sorted({model.kind: model for model in models}.values(), key=lambda model: model.kind))


def rival_stacks(models: Sequence[ModelFile]) -> list[tuple[ModelFile, ...]]:
    """Files of different kinds add up. Files of one kind are rivals, so each gets a stack of its own."""
    rivals = [same for kind in FileKind if (same := [model for model in models if model.kind is kind])]
    count = math.prod(map(len, rivals))
    limits.require_within(count, limits.MODEL_COMBINATIONS, "combinations of model files", "Open fewer at once.")
    return list(product(*rivals))
