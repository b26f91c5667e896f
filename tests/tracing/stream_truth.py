"""Each layer's dense mask over all streams, from gradients. It shares no code with the recorder.

Every attention call is replaced by plain arithmetic, and its output is detached, so that nothing mixes. A row of q or v
is then the token that its gradient is largest at, and a query sees the rows of v at which its output has a gradient.
"""

import re

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from seqviz.core.layout import Modality


class _Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls, self.module = [], ""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is not torch.nn.functional.scaled_dot_product_attention:
            return func(*args, **kwargs)
        given = dict(zip(("query", "key", "value", "attn_mask", "dropout_p", "is_causal"), args, strict=False)) | kwargs
        query, key, value = (given.pop(name) for name in ("query", "key", "value"))
        leaf = torch.randn_like(value).requires_grad_()
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            probe = func(query.detach() * 0, key.detach(), leaf, **given)
        # [batch, queries, keys]
        pairs = torch.stack(
            [_gradient(probe[:, :, row].sum(), [leaf])[0].ne(0).any(3).any(1) for row in range(probe.shape[2])], 1
        )
        self.calls.append((self.module, query, value, pairs))
        return func(query, key, value, **given).detach()


def _gradient(value, leaves):
    return torch.autograd.grad(value, leaves, retain_graph=True, allow_unused=True, materialize_grads=True)


def layer_masks(model, run, streams, layout):
    """Dense masks in the order of `layout`'s tokens.

    Args:
        model: The model, whose module names say which calls belong to one layer.
        run: Makes one pass.
        streams: After `run`, gives `{name: (leaf, by_token)}`. `by_token` takes the magnitudes of the leaf's gradient
            to [samples, tokens], with a clip's tokens in the order of frame, row and column.
        layout: The recording's, from which only each token's stream, sample, frame, row and column are read.
    """
    watched = _Calls()
    hooks = [
        module.register_forward_pre_hook(lambda *_, name=layer[0]: setattr(watched, "module", name))
        for name, module in model.named_modules()
        if (layer := re.match(r".*?\.\d+", name))
    ]
    try:
        with watched:
            run()
    finally:
        for hook in hooks:
            hook.remove()
    streams = streams()
    leaves, places = [leaf for leaf, _ in streams.values()], _places(layout)

    def tokens_of(tensor):
        """[batch, rows]: the place in the layout of each row of q or v."""
        found = np.zeros((tensor.shape[0], tensor.shape[2]), dtype=int)
        for item, row in np.ndindex(*found.shape):
            gradients = _gradient((tensor[item, :, row] * torch.randn_like(tensor[item, :, row])).sum(), leaves)
            sizes = {
                name: by_token(g.abs()) for (name, (_, by_token)), g in zip(streams.items(), gradients, strict=True)
            }
            name = max(sizes, key=lambda name: sizes[name].max())
            found[item, row] = places[name, *divmod(int(sizes[name].argmax()), sizes[name].shape[1])]
        return found

    masks = {}
    for module, query, value, pairs in watched.calls:
        mask = masks.setdefault(module, np.zeros((layout.length, layout.length), dtype=bool))
        for queries, keys, allowed in zip(tokens_of(query), tokens_of(value), pairs.numpy(), strict=True):
            mask[np.ix_(queries, keys)] |= allowed
    return list(masks.values())


def _places(layout):
    tokens, table = layout.tokens(np.arange(layout.length)), layout.segments
    sample = np.repeat(np.arange(len(layout.row_lens)), layout.row_lens)
    index = (tokens.frame * table.height[tokens.segment] + tokens.row) * table.width[tokens.segment] + tokens.column
    kinds = [layout.kinds[kind] for kind in table.kind[tokens.segment]]
    names = [
        kind.label.removeprefix("padding of ") if kind.modality == Modality.PADDING else kind.label for kind in kinds
    ]
    return {key: place for place, key in enumerate(zip(names, sample.tolist(), index.tolist(), strict=True))}


def of_sequence(gradient):
    """For [samples, tokens, features]."""
    return gradient.reshape(-1, *gradient.shape[-2:]).sum(-1)


def of_patches(channel_axis, patch):
    """For images or clips with square patches."""

    def by_token(gradient):
        return torch.nn.functional.avg_pool2d(gradient.sum(channel_axis), patch).flatten(1)

    return by_token


def embedded(embedding):
    """Make each output of an embedding a leaf. Returns the list that they are put in."""
    leaves = []

    def as_leaf(module, args, output):
        leaves.append(output.detach().requires_grad_())
        return leaves[-1].clone()

    embedding.register_forward_hook(as_leaf)
    return leaves
