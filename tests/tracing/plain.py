"""A language model in plain torch, whose layers mix tokens in any way that a test gives them."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, HEADS = 16, 2
LENGTHS = (6, 9, 5)


def packed(lengths=LENGTHS, device="cpu"):
    positions = torch.cat([torch.arange(n) for n in lengths])[None]
    ids = 5 + torch.arange(sum(lengths))[None] * 7 % 50
    batch = {"input_ids": ids, "position_ids": positions, "labels": ids.masked_fill(positions == 0, -100)}
    return {key: value.to(device) for key, value in batch.items()}


def documents(position_ids):
    return (position_ids == 0).cumsum(-1) - 1


def within(position_ids):
    """[rows, 1, N, N]: causal inside each document."""
    document = documents(position_ids)
    return (document[:, :, None] == document[:, None]).tril()[:, None]


class Attention(nn.Module):
    """`kernel` takes q, k and v of [rows, heads, N, size], and the positions."""

    def __init__(self, kernel=None):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.kernel = kernel or (lambda q, k, v, positions: F.scaled_dot_product_attention(q, k, v, within(positions)))

    def forward(self, x, positions):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return self.out(self.kernel(q, k, v, positions).transpose(1, 2).flatten(2))


class Mixer(nn.Module):
    """`mix` takes [rows, N, width] and the positions. Its modules are registered."""

    def __init__(self, mix, *modules):
        super().__init__()
        self.mix = mix
        for number, module in enumerate(modules):
            self.add_module(f"part{number}", module)

    def forward(self, x, positions):
        return self.mix(x, positions)


def convolution(left, right=0):
    conv = nn.Conv1d(WIDTH, WIDTH, left + right + 1)
    return Mixer(lambda x, _: conv(F.pad(x.transpose(1, 2), (left, right))).transpose(1, 2), conv)


def recurrence(resets):
    def scan(x, positions):
        state, states = torch.zeros_like(x[:, 0]), []
        for token in range(x.shape[1]):
            state = 0.9 * state * ((positions[:, token, None] > 0) | (not resets)) + x[:, token]
            states.append(state)
        return torch.stack(states, 1)

    return Mixer(scan)


class Block(nn.Module):
    def __init__(self, mixer):
        super().__init__()
        self.norm, self.mixer, self.drop = nn.LayerNorm(WIDTH), mixer, nn.Dropout(0.1)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH))

    def forward(self, x, positions):
        x = x + self.drop(self.mixer(self.norm(x), positions))
        return x + self.mlp(x)


class Model(nn.Module):
    def __init__(self, *mixers, reentrant=None, after=None):
        super().__init__()
        self.tokens, self.pos = nn.Embedding(64, WIDTH), nn.Embedding(64, WIDTH)
        self.blocks, self.head = nn.ModuleList(map(Block, mixers)), nn.Linear(WIDTH, 64)
        self.reentrant, self.after = reentrant, after or (lambda x, ids: x)
        self.eval()

    def forward(self, input_ids, position_ids, labels=None):
        x = self.tokens(input_ids) + self.pos(position_ids)
        for block in self.blocks:
            if self.reentrant is None:
                x = block(x, position_ids)
            else:
                x = checkpoint(block, x, position_ids, use_reentrant=self.reentrant)
        return self.head(self.after(x, input_ids))


def varlen_attention(module, query, key, value, mask, *, cu_seq_lens_q, max_length_q, sliding_window=None, **_):
    """For transformers' `AttentionInterface`: torch's own flash kernel, which needs a GPU."""
    from torch.nn.attention.varlen import varlen_attn

    key, value = (each.repeat_interleave(query.shape[1] // key.shape[1], 1) for each in (key, value))
    q, k, v = (each[0].transpose(0, 1).contiguous() for each in (query, key, value))
    window = (sliding_window - 1 if sliding_window else -1, 0)
    return varlen_attn(q, k, v, cu_seq_lens_q, cu_seq_lens_q, max_length_q, max_length_q, window_size=window)[
        None
    ], None
