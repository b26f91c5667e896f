"""Opening the paths that start at zero.

LoRA's second matrix, a gate, or the outer taps of a new convolution start at zero. Such a path carries no gradient and
changes no output, so it would pass every test, and begin to leak after the first optimizer step. A traced pass
therefore runs with small random values in place of those zeros.
"""

import torch
from torch import Tensor, nn

# A trained matrix has a few zeros by chance, and an embedding has a row of them for padding.
_LEAST_SHARE_OF_ZEROS = 1 / 16
_LARGEST_VALUE = 0.05


class ZeroWeights:
    """The trainable weights of a model that are zero, wholly or in part. Frozen ones stay zero in training too."""

    def __init__(self, model: nn.Module) -> None:
        self._places: list[tuple[nn.Module, str, nn.Parameter]] = []
        self.opened: list[str] = []  # the names of those that `open` replaces
        self.closed: list[str] = []  # and of those that it cannot replace
        for path, module in model.named_modules():
            for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
                # A bias is only added, and so carries nothing from one token to another.
                if name == "bias" or not _starts_at_zero(weight):
                    continue
                full_name = f"{path}.{name}" if path else name
                if type(weight) is nn.Parameter and not isinstance(module, torch.jit.ScriptModule):
                    self._places.append((module, name, weight))
                    self.opened.append(full_name)
                else:
                    self.closed.append(full_name)

    def open(self) -> None:
        """Replace the zeros, with the same values every time. Call this inside `isolated`, which undoes it."""
        generator = torch.Generator().manual_seed(0)
        for module, name, weight in self._places:
            inputs = weight[0].numel() if weight.ndim else 1
            # The values are positive, so that they also open a gate behind a ReLU or a clamp.
            values = torch.empty(weight.shape, device="cpu").uniform_(0.2, 1, generator=generator)
            values = (values * min(_LARGEST_VALUE, inputs**-0.5)).to(weight)
            opened = nn.Parameter(weight.detach().where(weight != 0, values), getattr(module, name).requires_grad)
            vars(opened).update(vars(weight))
            module._parameters[name] = opened


def _starts_at_zero(weight: Tensor) -> bool:
    if not weight.requires_grad or weight.is_meta or weight.layout != torch.strided or not weight.numel():
        return False
    return int(weight.detach().count_nonzero()) <= (1 - _LEAST_SHARE_OF_ZEROS) * weight.numel()
