"""One optimizer step of the user's own code, which can be run without leaving anything behind."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from seqviz.core.errors import SeqvizError
from seqviz.tracing.isolation import isolated
from seqviz.tracing.loss.ledger import LossSettings
from seqviz.tracing.recording import _not_reentrant
from seqviz.tracing.subject import call_with

Backward = Callable[[Tensor], None]
"""Is given each loss, in place of its backward pass."""
LossOf = Callable[[dict[str, Any]], Any]
"""The user's own code, as a function from one micro-batch to its loss."""
Announce = Callable[[Any, LossOf | None], None]
"""Is given a micro-batch just before the loss is computed on it, and the function that does so if there is one."""


class TrainingStep(ABC):
    """The model, the micro-batches of one optimizer step, and the code that computes their loss.

    Attributes:
        model: The model, without a DistributedDataParallel wrapper.
        batches: The micro-batches, as the dataloader gives them.
        announces: Whether `run` takes the micro-batches one at a time, and announces each.
    """

    announces = False
    settings = LossSettings()

    def __init__(self, model: nn.Module, batches: Sequence[Any]) -> None:
        is_wrapped = isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel)
        self.model: nn.Module = model.module if is_wrapped else model  # type: ignore[assignment]
        self.batches = list(batches)

    @abstractmethod
    def run(self, batches: Sequence[Any], backward: Backward, announce: Announce) -> None:
        """Compute the loss of these micro-batches, which are not changed. Call this inside `isolated`."""

    @abstractmethod
    def state(self) -> Any:
        """What the step may change beside the model."""

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Undo all that `run` does inside this block, to the model, the user's objects and the random generators."""
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            warnings.catch_warnings(action="ignore"),
            torch.compiler.set_stance("force_eager"),
            patch.object(torch.utils.checkpoint.CheckpointFunction, "apply", _not_reentrant),
            isolated(self.model, self.state()),
        ):
            yield


class FunctionStep(TrainingStep):
    """A step of any loop: `function(model, micro_batches)` returns its loss, or makes its own backward passes."""

    def __init__(self, model: nn.Module, batches: Sequence[Any], function: Callable[..., Any]) -> None:
        super().__init__(model, batches)
        self._given_model, self._function = model, function
        self.has_returned_loss = False

    @classmethod
    def of_forward(cls, model: nn.Module, batch: Any, forward: Callable[..., Any]) -> "FunctionStep":
        """A step of one batch, for `forward(batch)`, `forward(model, batch)` or `forward(**batch)`."""
        return cls(model, [batch], lambda model, batches: call_with(model, forward, batches[0]))

    def state(self) -> Any:
        return self._function

    def loss_of(self, batch: Any) -> Any:
        """What the function returns for a step of this one micro-batch."""
        return self._function(self._given_model, [batch])

    def run(self, batches: Sequence[Any], backward: Backward, announce: Announce) -> None:
        device = next((parameter.device for parameter in self.model.parameters() if not parameter.is_meta), None)
        loss = loss_in(self._function(self._given_model, [copied(batch, device) for batch in batches]))
        self.has_returned_loss = loss is not None
        if loss is not None and loss.requires_grad:
            backward(loss)


def loss_in(result: Any) -> Tensor | None:
    """The scalar loss that a function returned: by itself, first in a tuple, or under the name `loss`."""
    if isinstance(result, Mapping):
        result = result.get("loss")
    elif isinstance(result, tuple | list) and result:
        result = result[0]
    elif not isinstance(result, Tensor):
        result = getattr(result, "loss", None)
    return result if isinstance(result, Tensor) and result.numel() == 1 else None


def copied(batch: Any, device: torch.device | None = None) -> Any:
    """A copy for code that may pop keys or write to tensors. A `BatchEncoding` stays one."""
    if isinstance(batch, Mapping) and not isinstance(batch, dict):
        return type(batch)(copied(dict(batch), device))  # type: ignore[call-arg]
    return tree_map_only(Tensor, lambda tensor: tensor.detach().to(device or tensor.device, copy=True), batch)


def step_failure(error: Exception) -> SeqvizError:
    words = " ".join(str(error).split())[:300].rstrip(".")
    return SeqvizError(
        f"The training step failed ({type(error).__name__}: {words}). The model is as it was. If the step needs other "
        "ranks or a server, watch the real one with `seqviz.ScanCallback` or `seqviz.watch`."
    )
