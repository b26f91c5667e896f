"""A forward pass as a list of steps: the calls of the model's blocks, and of the modules that lie beside them."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from seqviz.core.masks import Blocks
from seqviz.tracing.kernels import Pairs
from seqviz.tracing.rows import Axes

_CONTAINERS = (nn.ModuleList, nn.Sequential, nn.ModuleDict)


@dataclass(frozen=True, eq=False)
class AutogradEdge:
    """A tensor's place in the autograd graph. It keeps no activation alive, and outlasts a write to the tensor."""

    edge: GradientEdge
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    axes: Axes

    @classmethod
    def of(cls, tensor: Tensor, axes: Axes) -> "AutogradEdge | None":
        if not tensor.requires_grad:
            return None
        return cls(get_gradient_edge(tensor), tensor.shape, tensor.dtype, tensor.device, axes)


@dataclass(eq=False)
class ForwardStep:
    name: str
    module: nn.Module | None = None  # None for attention that no module of its own surrounds
    is_block: bool = False  # one of a list, as a model's layers are
    start: AutogradEdge | None = None
    end: AutogradEdge | None = None
    sums: Tensor | None = None  # of its output, for each token
    attention: list[Blocks] = field(default_factory=list)
    every_head: dict[Blocks, Blocks] = field(default_factory=dict)  # for those of `attention` whose heads differ
    pieces: list[Pairs] = field(default_factory=list)  # calls on some of the tokens, until they add up to all
    unread: bool = False  # whether it has attention that could not be laid on the batch
    convolved: int = 0  # how many tokens its convolutions span, less one
    scanned: bool = False  # whether it calls a recurrence or a running sum
    fused: set[str] = field(default_factory=set)  # the packages of fused kernels that it calls


def step_modules(model: nn.Module) -> dict[nn.Module, bool]:
    """The outermost members of lists, and what lies beside those lists; each with whether it is such a member."""
    found: dict[nn.Module, bool] = {}
    waiting = [model]
    for parent in waiting:
        listed = isinstance(parent, _CONTAINERS)
        for child in parent.children():
            holds_list = any(isinstance(each, _CONTAINERS) for each in child.modules())
            if isinstance(child, _CONTAINERS) or (holds_list and not listed) or hasattr(child, "_orig_mod") > listed:
                waiting.append(child)
            else:
                found[child] = listed
    return found
