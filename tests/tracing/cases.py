"""Tiny configs of many architectures, and the ways in which people batch documents for them."""

from functools import lru_cache

import torch

from seqviz import SeqvizError
from seqviz.tracing.miniature import miniature

KERNELS = ("eager", "sdpa", "flash_attention_2")
_BOTH = ["sliding_attention", "full_attention"]
ARCHITECTURES = {
    **{name: {} for name in ("llama", "qwen3", "phi3", "olmo2", "granite", "gpt_neox", "opt", "bloom", "mpt")},
    **{name: {} for name in ("gpt2", "gptj", "falcon", "mixtral", "qwen3_moe", "deepseek_v3", "mamba2", "falcon_h1")},
    "mistral": {"sliding_window": 3},
    "gemma2": {"sliding_window": 3},
    "gemma3_text": {"sliding_window": 3, "layer_types": _BOTH},
    "gpt_oss": {"sliding_window": 3},
    "qwen2": {"use_sliding_window": True, "sliding_window": 3, "layer_types": _BOTH},
    "llama4_text": {"attention_chunk_size": 4},
    "bamba": {"attn_layer_indices": [1]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_next": {"layer_types": ["linear_attention", "full_attention"]},
    "bert": {"is_decoder": False},
}
LENGTHS = (7, 4, 6)
PAD = 0


@lru_cache(maxsize=1)
def small_model(name, kernel):
    """None where the architecture lacks this kernel."""
    try:
        return miniature({"model_type": name, "num_hidden_layers": 2, **ARCHITECTURES[name]}, kernel)
    except SeqvizError as error:
        if error.code != "no-kernel":
            raise
        return None


def _ids(document):
    ids = 10 + torch.arange(document.numel()).reshape(document.shape) * 7 % 200
    return ids.masked_fill(document < 0, PAD)


def _packed(*rows):
    document, count = [], 0
    for lens in rows:
        document.append(torch.arange(count, count + len(lens)).repeat_interleave(torch.tensor(lens)))
        count += len(lens)
    positions = torch.stack([torch.cat([torch.arange(n) for n in lens]) for lens in rows])
    document = torch.stack(document)
    return {"input_ids": _ids(document), "position_ids": positions, "use_cache": False}, document


def _padded(side):
    kept = torch.arange(8) < torch.tensor([[8], [5]])
    kept = kept.flip(1) if side == "left" else kept
    document = torch.arange(2)[:, None].expand(2, 8).masked_fill(~kept, -1)
    return {"input_ids": _ids(document), "attention_mask": kept.long()}, document


def batches():
    """By name: a batch, and each token's document (-1 for padding)."""
    flat, document = _packed(LENGTHS)
    edges = torch.tensor([0, *LENGTHS]).cumsum(0).int()
    offsets = {"cu_seq_lens_q": edges, "cu_seq_lens_k": edges, "max_length_q": 7, "max_length_k": 7}
    within = (document[0, :, None] == document[0]).tril()[None, None]
    additive = torch.zeros(within.shape).masked_fill(~within, torch.finfo(torch.float32).min)
    added = {
        "flattened": {},
        "flattened with the cache on": {"use_cache": True},
        "flattened with offsets": offsets,
        "flattened under a mask of ones": {"attention_mask": torch.ones_like(document)},
        "numbered mask": {"attention_mask": document + 1},
        "bool 4D mask": {"attention_mask": within},
        "additive 4D mask": {"attention_mask": additive},
    }
    return {
        "right-padded": _padded("right"),
        "left-padded": _padded("left"),
        "two packed rows": _packed((5, 4), (3, 6)),
        **{name: (flat | more, document) for name, more in added.items()},
    }
