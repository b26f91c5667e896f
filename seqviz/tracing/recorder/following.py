"""Following tokens through torch functions.

Each tensor that comes from an input has a `Trail`, which says for each of its elements which token it belongs to.
A function that moves elements moves the labels likewise, and one that works on each token alone keeps them. After any
other function the trail is *lost*, and attention on such a tensor is reported as not placed. Most lost trails do no
harm: the output of a mixture of experts is lost, and is then added to hidden states that are not.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from seqviz.tracing.origins import is_write
from seqviz.tracing.recorder import labels as ops
from seqviz.tracing.recorder.moves import Moves
from seqviz.tracing.recorder.sources import Sources
from seqviz.tracing.recorder.trails import Call, LostError, MixingListener, Trail, plain_name
from seqviz.tracing.rows import tensors_among


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KEEPS_FIRST = _names(
    "to type type_as float double half bfloat16 long int bool cpu cuda contiguous clone detach data requires_grad "
    "pin_memory real imag conj resolve_conj dropout dropout1d dropout2d dropout3d layer_norm rms_norm group_norm "
    "batch_norm instance_norm normalize softmax log_softmax glu prelu tril triu masked_fill index_fill cumsum cumprod "
    "scatter_add index_add"
)
_ELEMENTWISE = _names(
    "gelu silu relu relu6 elu selu celu leaky_relu mish softplus hardtanh hardswish hardsigmoid logsigmoid polar "
    "complex truediv floordiv floor_divide mod and or xor invert multiply divide subtract"
)
_CONSTANT = _names(
    "new_zeros new_ones new_full new_empty new_tensor zeros_like ones_like full_like empty_like rand_like randn_like "
    "zero fill normal uniform bernoulli grad _base"
)
_RESHAPES = _names("view reshape flatten unflatten squeeze unsqueeze view_as reshape_as ravel")
_VIEWS = _names("transpose permute movedim moveaxis swapaxes swapdims t T mT narrow select diagonal")
_SPLITS = _names("chunk split split_with_sizes tensor_split unbind")
_COPIES = _names("repeat tile repeat_interleave roll flip pixel_shuffle pixel_unshuffle")
_REDUCTIONS = _names("mean sum var std norm amax amin logsumexp linalg_vector_norm linalg_norm")
_SCANS = _names("cumsum cumprod logcumsumexp lstm gru rnn_tanh rnn_relu fft_fft fft_rfft fft_fftn fft_fft2")


@cache
def _is_elementwise(name: str) -> bool:
    if name in _ELEMENTWISE:
        return True
    packet: Any = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if hasattr(packet, "overloads") else ()
    return any(torch.Tag.pointwise in getattr(packet, overload).tags for overload in overloads)


class Follower(Moves):
    """Picks the rule for each torch function. The arguments are those of `Trails`."""

    def __init__(self, sources: Sources, listener: MixingListener) -> None:
        super().__init__(sources, listener)
        self._rules: dict[str, Callable[[Call], Any]] = {
            **dict.fromkeys(_KEEPS_FIRST, self._keep),
            **dict.fromkeys(_RESHAPES, self._reshape),
            **dict.fromkeys(_VIEWS | _SPLITS, self._view),
            **dict.fromkeys(_COPIES, self._copy),
            **dict.fromkeys(_REDUCTIONS, self._reduce),
            **dict.fromkeys(("expand", "expand_as", "broadcast_to"), self._expand),
            **dict.fromkeys(("cat", "concat", "concatenate", "stack"), self._concatenate),
            **dict.fromkeys(("matmul", "bmm", "mm", "addmm", "baddbmm"), self._multiply),
            **dict.fromkeys(("conv1d", "conv2d", "conv3d"), self._convolve),
            **dict.fromkeys((f"{kind}_pool{axes}d" for kind in ("avg", "max") for axes in (1, 2, 3)), self._pool),
            **dict.fromkeys(("index_select", "gather"), self._pick),
            **dict.fromkeys(("index_copy", "scatter"), self._scatter),
            **dict.fromkeys(("setitem", "index_put"), self._set_items),
            "view_as_complex": lambda call: self._moved(call, lambda labels: labels.amax(-1)),
            "view_as_real": lambda call: self._moved(call, lambda labels: labels[..., None]),
            "getitem": lambda call: self._moved(call, partial(ops.indexed, shape=call.first.shape, index=call.args[1])),
            "copy": self._overwrite,
            "masked_scatter": self._masked_scatter,
            "where": self._where,
            "pad": self._pad,
            "pad_sequence": self._pad_sequence,
            "unfold": self._unfold,
            "interpolate": self._interpolate,
            "linear": self._linear,
            "einsum": self._einsum,
            "embedding": lambda call: self.look_up(call.first, call.result),
        }

    def follow(self, call: Call) -> None:
        """Give the result of a call its trail."""
        results = tensors_among([call.first if call.name == "__setitem__" else call.result])
        operands = tensors_among((*call.args, *call.kwargs.values()))
        if not results or not any(id(operand) in self._trails for operand in operands):
            return
        name = plain_name(call.name)
        if name in _SCANS and self.is_activation(call.first):
            self._listener.note_mixing(name)
        if name == "batch_norm" and self.is_activation(call.first) and call.argument(5, "training"):
            self._listener.note_mixing("batch normalisation", joins_samples=True)
        before = self.trail(results[0])
        trails = self._trails_of_results(call, name, results, operands)
        for tensor, trail in zip(results, trails, strict=True):
            self.set(tensor, trail if tensor.is_nested or tensor.numel() else None)
        if is_write(call.name) and results[0]._base is not None and not _is_unchanged(before, trails[0]):
            self._write_through(results[0], trails[0])

    def _trails_of_results(
        self, call: Call, name: str, results: list[Tensor], operands: list[Tensor]
    ) -> Sequence[Trail | None]:
        if name in _CONSTANT or (not results[0].is_nested and not any(result.numel() for result in results)):
            return [None] * len(results)
        rule = self._rules.get(name) or (self._elementwise if _is_elementwise(name) and len(results) == 1 else None)
        try:
            if rule is None:
                raise LostError(name)
            trails = rule(call)
            trails = trails if isinstance(trails, list) else [trails] * len(results)
            if all(_fits(trail, result) for trail, result in zip(trails, results, strict=True)):
                return trails
        except LostError as error:
            name = str(error)
        except (RuntimeError, IndexError, TypeError, ValueError):
            pass  # a form of the function that its rule does not foresee
        if not any(self.trail(operand) for operand in operands if operand.is_floating_point() or rule is None):
            # Only an index came from the inputs, as when rows of a table of positions are picked.
            return [None] * len(results)
        return [Trail(None, any(map(self.is_activation, operands)), name)] * len(results)


def _fits(trail: Trail | None, tensor: Tensor) -> bool:
    if trail is None or trail.labels is None:
        return True
    sizes, shape = trail.labels.shape, tensor.shape
    return len(sizes) == len(shape) and all(size in (1, full) for size, full in zip(sizes, shape, strict=True))


def _is_unchanged(before: Trail | None, after: Trail | None) -> bool:
    if before is None or after is None or before.labels is None or after.labels is None:
        return before is after
    return ops.same(before.labels, after.labels)
