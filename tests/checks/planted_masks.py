"""Stale BlockMasks, and faults under masks that look like block diffusion or a tree."""

import torch
from torch.nn.attention.flex_attention import create_block_mask

from tests.checks import builders as make


def _stale(before, after, rows=2):
    """Built while the second row's documents had the lengths `before`."""
    document = torch.zeros(2, 16, dtype=torch.long)

    def lay_out(lens):
        document[1] = torch.repeat_interleave(torch.tensor(lens))

    def mask_mod(b, h, q, k):
        return (document[b, q] == document[b, k]) & (k <= q)

    lay_out(before)
    built = create_block_mask(mask_mod, rows, None, 16, 16, "cpu", BLOCK_SIZE=4)
    lay_out(after)
    return {"input_ids": torch.arange(32).view(2, 16) + 10, "attention_mask": built}


def _backward():
    batch = _stale([16], [16])
    batch["attention_mask"].full_q_num_blocks[1, 0, 0] -= 1
    return batch


def diffusion(mask_mod, half=8, block=2):
    clean = torch.arange(half) + 10
    return {
        "input_ids": torch.cat([torch.where(clean % 3 > 0, 5, clean), clean])[None],
        "position_ids": torch.arange(half).repeat(1, 2),
        "attention_mask": lambda b, h, q, k: mask_mod(q % half // block, k % half // block, q < half, k < half),
    }


def tree(parents):
    sees = torch.eye(len(parents), dtype=torch.bool)
    for node, parent in enumerate(parents[1:], 1):
        sees[node] |= sees[parent]
    ids = torch.arange(len(parents))[None] + 10
    return {"input_ids": ids, "position_ids": sees.sum(1)[None] - 1, "attention_mask": sees[None, None]}


def _sees_a_sibling():
    batch = tree([-1, 0, 1, 2, 1, 4])
    batch["attention_mask"][0, 0, 4, 2] = True
    return batch


def _sees_its_answer(q, k, q_noised, k_noised):
    return torch.where(k_noised, q_noised & (q == k), k <= q)


def _stream(positions):
    ids = torch.tensor([[1, 11, 12, 2], [1, 13, 14, 2]]).view(1, 8)
    return {"input_ids": ids, "position_ids": torch.tensor([positions]), "context": make.by_positions([[3]])["context"]}


def _causal_except(*pairs, width=8):
    mask = torch.ones(width, width, dtype=torch.bool).tril()
    for pair in pairs:
        mask[pair] = ~mask[pair]
    return {"input_ids": torch.arange(width)[None] + 10, "attention_mask": mask[None, None]}


_ENCODER = {"input_ids": [[5, 6, 7, 8], [5, 6, 0, 0]], "context": {"pad_token_id": 0, "is_causal": False}}
_NUMBERED = {"input_ids": [[5, 6, 7, 8]], "attention_mask": [[1, 1, 2, 2]], "context": {"neat_packing": True}}

_OTHERS = [
    ("mask-differs", _causal_except((5, 2)), 0, [5]),
    ("attention-reads-padding", _ENCODER, 1, [0, 1]),
    ("window-not-stated", make.told(_causal_except((6, 0), (7, 0), (7, 1)), model_type="llama"), 0, []),
    ("boundaries-disagree", _NUMBERED | {"seq_idx": [[0, 0, 0, 1]]}, 0, [2]),
    ("documents-not-separated", _stream(list(range(8))), 0, [4]),
    ("document-split-by-mask", _stream([0, 1, 2, 0, 1, 2, 3, 4]), 0, [3]),
]

FAULTS = [
    ("block-mask-stale", _stale([8, 8], [16]), 1, [8, 15]),
    ("block-mask-stale", _stale([16], [8, 8]), 1, [8, 15]),
    ("block-mask-stale", _stale([8, 8], [8, 8], rows=None), 1, [8]),
    ("block-mask-stale", _backward(), 1, [12]),
    ("cross-document-leak", _sees_a_sibling(), 0, [4]),
    ("cross-document-leak", diffusion(_sees_its_answer) | {"context": {"is_causal": False}}, 0, [0]),
    *_OTHERS,
]
