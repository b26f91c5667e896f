"""Measuring a diffusion loss: which latents have a gradient at the model's prediction, and which should have none.

A squared error's gradient is its weight times an error that only the loss knows, so weights are not measured here.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqviz.core.batch import Batch
from seqviz.core.layout import Kind, Modality
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.measured_loss import DENOISED, MeasuredLoss
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.view import Media
from seqviz.core.run_lengths import ints
from seqviz.formats.dumps.columns import IMAGE, DumpColumns
from seqviz.formats.dumps.layout import layout_of
from seqviz.tracing.step.calls import ModelCall, Tapped

_OF_THE_CAPTION = re.compile(r"encoder|te?xt|prompt|cap(tion)?_")
_MARKS_CLEAN = re.compile(r"(cond|clean)\w*(mask|indicator)")
_MARKS_PADDING = re.compile(r"pad\w*_mask")
_MARKS_REAL = re.compile(r"(latents?|video|frames?|valid|hidden_states)_mask|^attention_mask$")
_TIMESTEP = re.compile(r"timestep|sigma|^t$")
_LATENT = Kind(Modality.VISION, "latent", "token", shape_known=False)


@dataclass(frozen=True, eq=False)
class _Grid:
    """The latents of a prediction. A latent is all the channels at one frame, row and column of one sample."""

    prediction_shape: torch.Size
    channel_axis: int

    @property
    def shape(self) -> tuple[int, ...]:
        """[samples, tokens], [samples, height, width] or [samples, frames, height, width]."""
        return tuple(size for axis, size in enumerate(self.prediction_shape) if axis != self.channel_axis)

    def spread(self, tensor: Tensor) -> Tensor | None:
        """A mask's or a timestep's value for each latent. None if it does not have values within a sample."""
        shape = self.shape
        if tensor.ndim < 2 or len(tensor) not in (1, shape[0]) or tensor[0].numel() == 1:
            return None
        if tensor.ndim == len(self.prediction_shape):
            tensor = tensor.select(self.channel_axis, 0)
        elif tensor.ndim == 2 and len(shape) > 2 and tensor.shape[1] != shape[1]:
            return self._from_patches(tensor)
        elif tensor.ndim < len(shape):
            tensor = tensor.reshape(*tensor.shape, *[1] * (len(shape) - tensor.ndim))
        fits = tensor.ndim == len(shape) and all(
            size in (1, full) for size, full in zip(tensor.shape, shape, strict=True)
        )
        return tensor.expand(shape).cpu() if fits else None

    def _from_patches(self, tensor: Tensor) -> Tensor | None:
        """From [samples, tokens], where a token is a square patch of latents."""
        *outer, height, width = self.shape
        for patch in (1, 2, 4):
            if not height % patch and not width % patch and tensor.numel() * patch**2 == np.prod(self.shape):
                patches = tensor.reshape(*outer, height // patch, width // patch).cpu()
                return patches.repeat_interleave(patch, -2).repeat_interleave(patch, -1)
        return None


def has_latents(given: Any) -> bool:
    """Whether a batch may be one of a diffusion model."""
    values = given.values() if isinstance(given, Mapping) else [given]
    return any(isinstance(value, Tensor) and value.is_floating_point() and value.ndim >= 3 for value in values)


def latents_of(call: ModelCall, given: Any, model: nn.Module) -> Batch | None:
    """The latents of one call as a batch, with its measured loss.

    Args:
        call: A call of the model whose backward pass is over.
        given: The micro-batch that it came from.
        model: Its config may say how many channels a latent has.

    Returns:
        None unless the call has a prediction with a gradient, and an input with the same latents.
    """
    prediction = next((tapped for tapped in call.outputs if tapped.gradient is not None), None)
    if prediction is None or prediction.gradient is None or not 3 <= prediction.value.ndim <= 5:
        return None
    grid = _Grid(prediction.value.shape, _channel_axis(prediction, model))
    noisy = next((value for value in call.inputs.values() if _has_latents_of(value, grid)), None)
    if noisy is None:
        return None
    given = given if isinstance(given, Mapping) else {"latents": given}
    tensors = {key: value for key, value in {**given, **call.inputs}.items() if isinstance(value, Tensor)}
    tensors = {key: value for key, value in tensors.items() if not _OF_THE_CAPTION.search(key)}
    padding = _padding(grid, tensors)
    is_clean = _clean(grid, tensors, noisy, given) & ~padding
    has_loss = (prediction.gradient != 0).any(grid.channel_axis).cpu()
    return _as_batch(grid, padding, is_clean, has_loss)


def _channel_axis(prediction: Tapped, model: nn.Module) -> int:
    shape, config = prediction.value.shape, getattr(model, "config", None)
    usual, other = {3: (2, 1), 4: (1, 3), 5: (1, 2)}[len(shape)]
    channels = getattr(config, "out_channels", None) or getattr(config, "in_channels", None)
    return other if shape[usual] != channels and shape[other] == channels else usual


def _has_latents_of(value: Any, grid: _Grid) -> bool:
    if not isinstance(value, Tensor) or not value.is_floating_point() or value.ndim != len(grid.prediction_shape):
        return False
    return _Grid(value.shape, grid.channel_axis).shape == grid.shape


def _padding(grid: _Grid, tensors: Mapping[str, Tensor]) -> Tensor:
    padding = torch.zeros(grid.shape, dtype=torch.bool)
    for key, tensor in tensors.items():
        # Beside a grid, a plain `attention_mask` is the caption's.
        if key == "attention_mask" and len(grid.shape) > 2:
            continue
        marks_padding = _MARKS_PADDING.search(key)
        if (marks_padding or _MARKS_REAL.search(key)) and (mask := grid.spread(tensor)) is not None and mask.min() >= 0:
            padding |= mask != 0 if marks_padding else mask == 0
    return padding


def _clean(grid: _Grid, tensors: Mapping[str, Tensor], noisy: Tensor, given: Mapping[str, Any]) -> Tensor:
    """The latents that a mask calls clean, that have a timestep of 0, or to which the step added no noise."""
    signs = []
    for key, tensor in tensors.items():
        if _MARKS_CLEAN.search(key) and (mask := grid.spread(tensor)) is not None:
            signs.append(mask != 0)
        elif _TIMESTEP.search(key) and (timesteps := grid.spread(tensor)) is not None:
            signs.append(timesteps == 0)
    for key, value in given.items():
        if isinstance(value, Tensor) and value.shape == noisy.shape and "nois" not in key:
            signs.append((value.to(noisy) == noisy).all(grid.channel_axis).cpu())
    is_clean = torch.zeros(grid.shape, dtype=torch.bool)
    for sign in signs:
        # A sample that is clean throughout has merely drawn the timestep 0, or was noised before the step.
        is_clean[~sign.flatten(1).all(1)] |= sign[~sign.flatten(1).all(1)]
    return is_clean


def _as_batch(grid: _Grid, padding: Tensor, is_clean: Tensor, has_loss: Tensor) -> Batch:
    is_padding, clean, with_loss = (flags.flatten().numpy() for flags in (padding, is_clean, has_loss))
    row_edges = ints(np.arange(grid.shape[0] + 1) * np.prod(grid.shape[1:]))
    real = np.flatnonzero(~is_padding)
    media = Media(_LATENT, real)
    if len(grid.shape) > 2:
        height, width = grid.shape[-2:]
        frames = padding.reshape(grid.shape[0], -1, height * width)
        if (frames.any(2) == frames.all(2)).all():  # only whole frames are padding
            frame_counts = (~frames.all(2)).sum(1).tolist()
            media = Media(IMAGE, real, ints([(count, height, width) for count in frame_counts if count]).reshape(-1, 3))
    columns = DumpColumns(
        row_edges=row_edges,
        boundaries=Boundaries.from_offsets(row_edges),
        padding=is_padding,
        denoised=~is_padding & ~clean,
        media=(media,),
        causal=False,
    )
    loss = MeasuredLoss(
        targets=np.where(with_loss, DENOISED, IGNORE),
        weights=np.where(with_loss, np.nan, 0),
        may_be_zero=np.ones(len(with_loss), dtype=bool),
        is_diffusion=True,
    )
    return Batch(
        layout=replace(layout_of(columns), measured_loss=loss),
        source_model_config={"is_causal": False},
        position_basis="assumed",
        name="latents",
        description="The latents of the model's prediction, with the loss that the training step gave them.",
    )
