"""What a loaded model says about itself."""

from typing import Any

from seqviz.core.model.config import known_fields
from seqviz.core.model.release import installed_transformers


def model_config_of(model: Any) -> dict[str, Any]:
    """The `ModelConfig` fields that a model's config and state give.

    Args:
        model: A torch module. A transformers model is found inside any wrapper, such as PEFT's or
            DistributedDataParallel. Any other model is asked only for `config.to_dict()`.

    Returns:
        The fields by name, or an empty dict if there is no config.
    """
    modules = model.modules() if hasattr(model, "modules") else ()
    pretrained = next((module for module in modules if hasattr(module, "can_generate")), None)
    if pretrained is None:
        config: Any = getattr(model, "config", None)
        if not hasattr(config, "to_dict"):
            return {}
        return known_fields(config.to_dict() | {"attn_implementation": getattr(config, "_attn_implementation", None)})

    fields = known_fields(pretrained.config.to_dict())
    fields["attn_implementation"] = pretrained.config.get_text_config()._attn_implementation
    fields["transformers_release"] = installed_transformers()
    # Unlike its config.json, a loaded model says how it will run.
    if (use_cache := getattr(pretrained.config.get_text_config(), "use_cache", None)) is not None:
        fields["use_cache"] = use_cache
    if _checkpoints_gradients(pretrained):
        # transformers turns the cache off while it checkpoints, whatever the config says.
        fields |= {"gradient_checkpointing": True, "use_cache": False}
    if _is_encoder(pretrained) or getattr(pretrained.config, "is_encoder_decoder", False):
        fields["is_causal"] = False
    return fields


def _checkpoints_gradients(model: Any) -> bool:
    return any(
        module.training and getattr(module, "gradient_checkpointing", False) is True for module in model.modules()
    )


def _is_encoder(model: Any) -> bool:
    if model.can_generate():
        return False
    flags = [module.is_causal for module in model.modules() if isinstance(getattr(module, "is_causal", None), bool)]
    if flags:
        return not any(flags)
    return "Masked" in type(model).__name__
