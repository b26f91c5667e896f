"""Read model and training files. They hold no samples, but set the options and the model of a batch."""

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
ANY_RESOLUTION = ""  # the key of a setting that a file gives once for all resolutions
_SCOPE = ("attention", "attention_scope")
_NATTEN = ("attention", "natten_parameter_list")


class FileKind(IntEnum):
    """The kinds of model file, from the most general to the most specific. They are applied in this order."""

    QWEN = 0
    DIFFUSERS = 1
    COSMOS = 2
    FINE_TUNING = 3


def _by_resolution(value: Any) -> dict[str, Any]:
    """Read a setting that is either one value or a mapping from resolution tiers to values."""
    if isinstance(value, Mapping):
        return {str(tier): setting for tier, setting in value.items()}
    return {ANY_RESOLUTION: value}


class ModelExtras(StrictModel):
    """The settings of a model file that have no key in a seqviz config."""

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
    "extras": ModelExtras,
}


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A model or training file that has been read and validated."""

    name: str
    kind: FileKind
    data: Mapping[str, Any]
    values: tuple[Value, ...]  # the config values that it sets
    extras: Mapping[str, Any]  # the fields of `ModelExtras` that the file gives
    notes: tuple[str, ...]
    preset: str | None  # the published model that the file names, if any


def read_model(source: ConfigSource) -> ModelFile | None:
    """Read a parsed file as a model file. Return None if it is not one."""
    tables = list(_key_tables(source.data)) if isinstance(source.data, Mapping) else []
    if not tables:
        return None
    values: dict[Path, Value] = {}
    notes, problems = [], []
    for _, root, keys in tables:
        for key, target in keys.items():
            path = (*root, *key.split("."))
            section, name = target.split(".")
            given = value_at(source.data, path)
            detail = f"`{key}`"
            if name == "eos_token_id" and isinstance(given, list) and given:
                given = given[0]
            # OmegaConf writes a reference to another key as ${...}, and a missing value as ???.
            if isinstance(given, str) and ("${" in given or given == "???"):
                notes.append(
                    f"{source.name}: {detail} is {display_value(given)}, which is not expanded, so it sets nothing."
                )
            elif given in (-1, "-1"):  # Cosmos writes -1 for "no limit" and "automatic".
                if (section, name) == _BUDGET:
                    values.setdefault(_BUDGET, Value(_BUDGET, None, Provenance.FILE, detail))
            # A null usually sets nothing, but a null list of windows makes every layer dense.
            elif given not in (ABSENT, None, "") or (given is None and (section, name) == _NATTEN):
                parsed, field_problems = try_validate(_field_schema(section, name), given)
                for inner_path, text in field_problems:
                    problems.append(format_problem(source.place(path), (*path, *inner_path), text))
                if parsed is not None:
                    values[section, name] = Value((section, name), plain(parsed.root), Provenance.FILE, detail)
    if problems:
        raise SeqvizError(problems)

    kind = max(kind for kind, _, _ in tables)
    values |= {implied.path: implied for implied in _implied_values(source, kind, values)}
    extras = {str(path[1]): value.value for path, value in values.items() if path[0] == "extras"}
    config_values = tuple(replace(value, source=source.name) for path, value in values.items() if path[0] != "extras")
    return ModelFile(source.name, kind, source.data, config_values, extras, tuple(notes), _named_preset(source.data))


def _key_tables(data: Mapping[str, Any]) -> Iterator[tuple[FileKind, Path, Mapping[str, str]]]:
    """Yield each table of `model_keys` that suits a file, with the kind of file and the path where its keys start.

    A checkpoint's config.json suits several, since it describes both the Qwen network and the Cosmos packer.
    """

    def has(*path: str) -> bool:
        return isinstance(value_at(data, path), Mapping)

    is_qwen = "qwen" in str(data.get("model_type")).lower() or "vision_start_token_id" in data
    if (has("text_config") or has("vision_config")) and (is_qwen or "mrope_section" in str(data.get("text_config"))):
        # Before Qwen3, the text model's keys stood at the top.
        yield FileKind.QWEN, (), model_keys.QWEN | model_keys.QWEN_TEXT
        yield FileKind.QWEN, ("text_config",), model_keys.QWEN_TEXT
    elif any(key in ("latent_patch_size", "base_fps") or str(key).startswith("unified_3d_mrope_") for key in data):
        yield FileKind.DIFFUSERS, (), model_keys.DIFFUSERS
    top_level_keys = {key.partition(".")[0] for key in model_keys.COSMOS}
    if has("model", "config") and top_level_keys & data["model"]["config"].keys():
        yield FileKind.COSMOS, ("model", "config"), _cosmos_keys(data["model"]["config"])
        yield FileKind.COSMOS, (), model_keys.DATALOADER
    elif has("dataloader_train") or (has("model") and (has("job") or top_level_keys & data["model"].keys())):
        yield FileKind.FINE_TUNING, ("model",), _cosmos_keys(data.get("model"))
        yield FileKind.FINE_TUNING, (), model_keys.DATALOADER


def _cosmos_keys(config: Any) -> Mapping[str, str]:
    mode = value_at(config, ("diffusion_expert_config", "vision_temporal_position_mode"))
    return model_keys.COSMOS | model_keys.UNIAE if normalize_word(mode) == EXPLICIT_TIMES else model_keys.COSMOS


@cache
def _field_schema(section: str, name: str) -> type[RootModel[Any]]:
    """Make a schema of a single config field, so that a bad value can be reported at its line in the model file."""
    field = _SECTIONS[section].model_fields[name]
    annotation: Any = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    return RootModel[annotation]


def _implied_values(source: ConfigSource, kind: FileKind, values: Mapping[Path, Value]) -> Iterator[Value]:
    """Yield the values that a file leaves out because the program that it was written for takes them for granted."""
    model = {path[1]: value.value for path, value in values.items() if path[0] == "model"}
    if "head_dim" not in model and {"hidden_size", "num_heads"} <= model.keys():
        detail = "the hidden size over the number of heads"
        yield Value(("model", "head_dim"), model["hidden_size"] // model["num_heads"], Provenance.FILE, detail)
    if kind is FileKind.QWEN and "mrope_section" in model and "mrope_interleaved" not in model:
        is_qwen3 = "qwen3" in str(source.data.get("model_type")).lower()
        detail = "the file does not say; Qwen3 interleaves, and earlier models do not"
        yield Value(("model", "mrope_interleaved"), is_qwen3, Provenance.ASSUMPTION, detail)
    position_type = ("options", "position_embedding_type")
    expert = value_at(source.data, ("model", "config", "diffusion_expert_config"))
    if isinstance(expert, Mapping) and "position_embedding_type" not in expert:
        detail = "`diffusion_expert_config` has no `position_embedding_type`"
        yield Value(("options", "cosmos_release"), AUGUST_2026, Provenance.FILE, detail)
    if position_type not in values and any(str(path[1]).startswith("unified_3d_mrope_") for path in values):
        detail = "implied by its `unified_3d_mrope_*` keys"
        yield Value(position_type, "unified_3d_mrope", Provenance.FILE, detail)


def _named_preset(data: Any) -> str | None:
    name = value_at(data, ("model", "config", "vlm_config", "model_name"))
    model_name = name.lower() if isinstance(name, str) else ""
    return next((preset for preset in ("cosmos3-nano", "cosmos3-super") if preset in model_name), None)


def model_values(models: Sequence[ModelFile]) -> dict[Path, Value]:
    """Merge the config values of model files, with later files winning, and add the values that follow from them."""
    values = {value.path: value for model in models for value in model.values}
    # The list of attention windows has one entry per layer, so it can stand in for the number of layers.
    windows = values.get(_NATTEN)
    layers = ("model", "num_layers")
    if windows and isinstance(windows.value, list) and windows.value and layers not in values:
        values[layers] = replace(windows, path=layers, value=len(windows.value), detail=f"length of {windows.detail}")

    # A Cosmos file turns multiview attention on with a separate flag, while its implementation still says two_way.
    enabled, name = find_extra(models, "multiview")
    implementation = ("attention", "implementation")
    if not enabled or (implementation in values and values[implementation].value != "two_way"):
        values.pop(_SCOPE, None)
        return values
    values[implementation] = Value(implementation, "multiview", Provenance.FILE, "`flex_attention.enabled`", name)
    backend, _ = find_extra(models, "flex_backend")
    if backend in ("flash", "auto"):
        path = ("attention", "query_block_size")
        detail = f"`flex_attention.backend` is {backend}: 256 with FlashAttention-4 on Blackwell, else 128"
        values[path] = Value(path, 256 if backend == "flash" else 128, Provenance.ASSUMPTION, detail)
    return values


def find_extra(models: Sequence[ModelFile], name: str) -> tuple[Any, str]:
    """Return a field of `ModelExtras` from the last file that gives it, and that file's name; or `(None, "")`."""
    for model in reversed(models):
        if name in model.extras:
            return model.extras[name], model.name
    return None, ""


def stack_models(models: Sequence[ModelFile]) -> tuple[ModelFile, ...]:
    """Sort model files into the order in which they apply. A later file replaces an earlier one of its kind."""
    return tuple(sorted({model.kind: model for model in models}.values(), key=lambda model: model.kind))


def model_combinations(models: Sequence[ModelFile]) -> list[tuple[ModelFile, ...]]:
    """List every way to choose one file of each kind. Such a choice is called a stack.

    Files of different kinds add up, while files of one kind are alternatives: one Qwen config and two Cosmos configs
    give two stacks. No files give one empty stack.
    """
    by_kind = [[model for model in models if model.kind is kind] for kind in FileKind]
    alternatives = [files for files in by_kind if files]
    count = math.prod(map(len, alternatives))
    limits.require_within(count, limits.MODEL_COMBINATIONS, "combinations of model files", "Open fewer at once.")
    return list(product(*alternatives))
