"""Building a miniature from transformers' own classes."""

import copy
import inspect
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from seqviz.core.errors import SeqvizError
from seqviz.core.model.release import transformers_is_before
from seqviz.core.validation.fields import display_value
from seqviz.tracing.availability import HOW_TO_INSTALL, can_build
from seqviz.tracing.miniature import bounds
from seqviz.tracing.miniature.defaults import completed
from seqviz.tracing.miniature.flash import flash_stand_ins
from seqviz.tracing.miniature.offline import offline
from seqviz.tracing.miniature.shrinking import folded, shrunk, shrunk_hidden_size, special_ids

_FLASH = "flash_attention_2"
# Keys that would have transformers fetch code, kernels or weights, or that only concern the real weights.
_DROPPED = (
    *("auto_map", "quantization_config", "_name_or_path", "name_or_path", "custom_pipelines", "fusion_config"),
    *("dtype", "torch_dtype", "id2label", "label2id", "num_labels", "backbone", "use_timm_backbone"),
    *("use_pretrained_backbone", "use_mamba_kernels", "gradient_checkpointing", "return_dict", "pretraining_tp"),
)
_IMPLEMENTATIONS = ("attn_implementation", "experts_implementation")
_ID_KEYS = ("input_ids", "labels", "shift_labels", "decoder_input_ids")
_AS_DECODER = {"is_decoder": True, "is_encoder_decoder": False}
_AUTO_CLASSES = ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "MASKED_LM")
# Building and running patch transformers and draw from torch's generator, both of which all threads share.
_ONE_AT_A_TIME = threading.RLock()


@dataclass(frozen=True, eq=False)
class Miniature:
    """A narrow model with random weights, and what is needed to call it."""

    model: nn.Module
    values: Mapping[str, Any]  # of the config that it stands for, with the real figures
    attn_implementation: str
    special_ids: Mapping[int, int]

    def inputs(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Return the batch with its ids inside the miniature's vocabulary. Ids under 256 stay as they are."""
        taken = {key: value for key, value in batch.items() if key != "use_cache" or self._takes_cache()}
        return {key: folded(value, self.special_ids) if key in _ID_KEYS else value for key, value in taken.items()}

    def _takes_cache(self) -> bool:
        """Whether `use_cache` may be passed. The encoders of transformers 4 refuse it."""
        parameters = inspect.signature(self.model.forward).parameters.values()
        return any(each.name == "use_cache" or each.kind is each.VAR_KEYWORD for each in parameters)

    def hide_boundaries_from_states(self) -> None:
        """The fallbacks of Mamba and of linear attention refuse `seq_idx` and offsets. Attention still gets them."""

        def hide(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
            return args, {key: value for key, value in kwargs.items() if not key.startswith(("seq_idx", "cu_seq"))}

        for module in self.model.modules():
            if any(isinstance(child, nn.Conv1d) for child in module.children()):
                module.register_forward_pre_hook(hide, with_kwargs=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Call the model inside this."""
        with _contained():
            yield


@dataclass(frozen=True, eq=False)
class MiniaturePlan:
    """A miniature that is not built yet."""

    values: Mapping[str, Any]
    model_class: Any
    small: Mapping[str, Any]
    attn_implementation: str
    special_ids: Mapping[int, int]
    untested_class: str  # the class of its own that the config names, if any; its code is never run

    @property
    def hidden_size(self) -> int:
        return shrunk_hidden_size(self.values)


def causal_architectures() -> list[str]:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    return list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)


def miniature(config: Any, attn_implementation: str | None = None) -> Miniature:
    """Build a miniature from a transformers config, its dict, or a `model_type` with its default config.

    By default, attention is sdpa, or eager where the architecture has no other.
    """
    return built(planned(config, attn_implementation))


def planned(config: Any, attn_implementation: str | None = None) -> MiniaturePlan:
    """Choose a miniature's class, sizes and kernel. It takes the arguments of `miniature`."""
    if not can_build():
        raise SeqvizError(HOW_TO_INSTALL)
    from transformers import CONFIG_MAPPING

    given = {"model_type": config} if isinstance(config, str) else getattr(config, "to_dict", lambda: config)()
    bounds.require_small_config(given)
    name = given.get("model_type")
    if not isinstance(name, str) or not name:
        raise SeqvizError("A miniature needs a `model_type`. Give the model's config.json as the context.")
    if name not in CONFIG_MAPPING:
        raise SeqvizError(
            f"transformers has no architecture {display_value(name)}, and seqviz runs no code from elsewhere. "
            "Load the model yourself, and call seqviz.trace(model, batch)."
        )
    with _refusing(name), _contained():
        # A config that transformers wrote is whole, and what it leaves out has the class's own default.
        whole = given if given.keys() & {"transformers_version", "architectures"} else completed(given)
        # In transformers 4 every config has an `is_decoder`, though few models read it.
        has_switch = hasattr(CONFIG_MAPPING[name], "is_decoder") or transformers_is_before(5)
        if given.keys() <= {"model_type"} and name in causal_architectures() and has_switch:
            whole = _AS_DECODER | whole
        values = _cleaned(CONFIG_MAPPING[name](**copy.deepcopy(_cleaned(whole))).to_dict())
        bounds.require_small_config(values)
        model_class, special = _model_class(name, values), special_ids(values)
        kernel = _kernel(name, model_class, attn_implementation)
        return MiniaturePlan(values, model_class, shrunk(values, special), kernel, special, _own_class(given))


def built(plan: MiniaturePlan) -> Miniature:
    """Build a planned miniature, with the same weights every time."""
    name = plan.values["model_type"]
    with _refusing(name), _contained(), torch.random.fork_rng([]), torch.inference_mode(False):
        with bounds.Deadline(bounds.BUILDING_SECONDS, "Building the miniature"):
            with torch.device("meta"):
                empty = _model(plan)
            bounds.require_few_weights(sum(tensor.numel() for tensor in (*empty.parameters(), *empty.buffers())))
            torch.default_generator.manual_seed(0)
            with torch.device("cpu"):
                model = _model(plan)
        for key, weight in model.named_parameters():
            # A random rate of decay can wipe a state out within a few tokens.
            if key.endswith("A_log"):
                nn.init.constant_(weight, -3)
            # A gate that starts at zero would hide the path through it, which training soon opens.
            if weight.is_floating_point() and not (weight.any() and weight.abs().max() < 1e6):
                nn.init.normal_(weight, std=0.05)
    return Miniature(model.eval(), plan.values, plan.attn_implementation, plan.special_ids)


def _model(plan: MiniaturePlan) -> nn.Module:
    from transformers import CONFIG_MAPPING

    config = CONFIG_MAPPING[plan.values["model_type"]](**copy.deepcopy(plan.small))
    # Some causal classes take only the text part of their type's config.
    if not isinstance(config, plan.model_class.config_class):
        config = config.get_text_config()
    config._attn_implementation = plan.attn_implementation
    config._experts_implementation = "eager"
    if hasattr(config, "use_mamba_kernels"):
        config.use_mamba_kernels = False  # they need a GPU
    return plan.model_class(config)


def _cleaned(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _cleaned(value) if isinstance(value, Mapping) else value
        for key, value in values.items()
        if key not in _DROPPED and not any(word in str(key) for word in _IMPLEMENTATIONS)
    }


def _own_class(config: Mapping[str, Any]) -> str:
    """Name the model class that a config takes from elsewhere, as `trust_remote_code` would load it, or give ""."""
    import transformers

    auto_map, architectures = config.get("auto_map"), config.get("architectures")
    if isinstance(auto_map, Mapping):
        # Its other entries name a config, a tokenizer or a processor.
        for auto_class, model_class in auto_map.items():
            if str(auto_class).startswith("AutoModel"):
                return str(model_class)
    if isinstance(architectures, list | tuple):
        built_in = set(dir(transformers))
        return next((str(name) for name in architectures if str(name) not in built_in), "")
    return ""


def _model_class(name: str, values: Mapping[str, Any]) -> Any:
    """Return the class that the config names, if transformers has it for this type, or else its language model."""
    import transformers
    from transformers.models.auto import modeling_auto

    # For each auto class that knows this type, the name of the class that it would build.
    class_names = {
        key: table[name]
        for key, table in vars(modeling_auto).items()
        if key.startswith("MODEL") and key.endswith("_MAPPING_NAMES") and name in table
    }
    kinds = list(_AUTO_CLASSES)
    if values.get("is_decoder") is False and _table("MASKED_LM") in class_names:
        # BERT has a causal class too, which is not the one that its usual config means.
        kinds = ["SEQ_TO_SEQ_CAUSAL_LM", "MASKED_LM"]
    candidates = [named for named in values.get("architectures") or () if named in class_names.values()]
    candidates += [class_names[_table(kind)] for kind in kinds if _table(kind) in class_names]
    if not candidates:
        raise SeqvizError(f"`{name}` is no language model, so it has no miniature. Trace the model itself.")
    return getattr(transformers, candidates[0])


def _table(kind: str) -> str:
    return f"MODEL_FOR_{kind}_MAPPING_NAMES"


def _kernel(name: str, model_class: Any, wanted: str | None) -> str:
    """Choose the attn_implementation. All flash kernels go through one dispatch, so they count as one."""
    has = {"sdpa": model_class._supports_sdpa, "eager": True, _FLASH: model_class._supports_flash_attn}
    has["flex_attention"] = model_class._supports_flex_attn
    known = [kernel for kernel, supported in has.items() if supported]
    kernel = (wanted or known[0]).removeprefix("paged|")
    kernel = _FLASH if "flash" in kernel or kernel in ("fa2", "fa3") else kernel
    if kernel not in known:
        raise SeqvizError(
            f"`{name}` has no attn_implementation {display_value(wanted)}. Use one of {', '.join(known)}.",
            code="no-kernel",
        )
    return kernel


def _as_asked(model: Any, attn_implementation: str | None, *_: Any, **__: Any) -> str:
    """This replaces transformers' own choice of kernel, which looks for a GPU and may turn to a hub."""
    has = {
        _FLASH: model._supports_flash_attn,
        "sdpa": model._supports_sdpa,
        "flex_attention": model._supports_flex_attn,
    }
    return attn_implementation if attn_implementation and has.get(attn_implementation) else "eager"


@contextmanager
def _contained() -> Iterator[None]:
    """Inside, transformers is offline and quiet, and uses the stand-ins for flash attention."""
    import transformers

    with (
        _ONE_AT_A_TIME,
        warnings.catch_warnings(action="ignore"),
        offline(),
        flash_stand_ins(),
        patch.object(transformers.PreTrainedModel, "_check_and_adjust_attn_implementation", _as_asked),
    ):
        verbosity = transformers.logging.get_verbosity()
        # Its log lines quote the config's values as they are, control characters included.
        transformers.logging.set_verbosity(transformers.logging.CRITICAL)
        try:
            yield
        finally:
            transformers.logging.set_verbosity(verbosity)


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    """Turn any failure to build this architecture into a `SeqvizError` that names it."""
    try:
        yield
    except SeqvizError:
        raise
    except Exception as error:  # each architecture has its own ways to refuse a config
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise SeqvizError(
            f"No miniature of `{name}` could be built ({type(error).__name__}: {cause}). "
            "Load the model yourself, and call seqviz.trace(model, batch)."
        ) from None
