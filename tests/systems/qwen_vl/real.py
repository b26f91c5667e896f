"""transformers' own Qwen-VL models and resizing."""

from functools import cache

import pytest
import torch

transformers = pytest.importorskip("transformers")

CLASSES = {"qwen2-vl": "Qwen2VL", "qwen2.5-vl": "Qwen2_5_VL", "qwen3-vl": "Qwen3VL"}


def tiny_config(preset):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    text = {"num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
    text |= {"intermediate_size": 32, "rope_parameters": rope}
    vision = {"depth": 1, "hidden_size": 32, "num_heads": 2}
    if preset == "qwen2-vl":
        vision |= {"embed_dim": 32}
    elif preset == "qwen2.5-vl":
        vision |= {"out_hidden_size": 32, "intermediate_size": 32, "tokens_per_second": 2}
    else:
        text |= {"head_dim": 16}
        vision |= {"out_hidden_size": 32, "intermediate_size": 32, "deepstack_visual_indexes": []}
    return getattr(transformers, f"{CLASSES[preset]}Config")(text_config=text, vision_config=vision)


@cache
def model(preset):
    torch.manual_seed(0)
    return getattr(transformers, f"{CLASSES[preset]}Model")(tiny_config(preset)).eval()


def rope_index(preset, tensors):
    inputs = {name: each for name, each in tensors.items() if name not in ("labels", "position_ids")}
    return model(preset).get_rope_index(**inputs)[0]
