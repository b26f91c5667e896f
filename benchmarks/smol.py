"""The model of the rows on tracing and training."""

from typing import Any

import torch

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def smol(device: str, attention: str = "sdpa") -> Any:
    """With random weights, which take as long as its own. On a GPU it is in bf16, as people train it."""
    from transformers import AutoConfig, AutoModelForCausalLM

    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(NAME)
    return AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation=attention).to(device)
