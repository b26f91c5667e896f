"""What every packer returns."""

import json
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.attention.faults import runtime_findings
from seqviz.attention.runtime import Media, Runtime, plan_runtime
from seqviz.config.config import Config
from seqviz.config.schema import Attention, Model
from seqviz.config.text import Tokenizer
from seqviz.errors import SeqvizError
from seqviz.layout import Finding, Layout, Mode
from seqviz.layout.naming import counted
from seqviz.masks import Mask
from seqviz.masks.splits import split_blocks
from seqviz.runs import offsets

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Context:
    """What packing needs beside the config. All of it is the user's choice, never a file's."""

    device: str = "cpu"
    tokenizer: Tokenizer | None = None
    attachments: Mapping[str, bytes] = field(default_factory=dict)  # files opened with the config, by name


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Batch:
    """A packed batch. A system with outputs of its own extends it."""

    layout: Layout
    name: str = ""
    description: str = ""
    model: Model = field(default_factory=Model)
    findings: tuple[Finding, ...] = ()
    runtime: Runtime | None = None  # None where every layer applies the declared mask
    config: Config | None = None
    context: Context = field(default_factory=Context)
    origin: object = None  # an importer's record of where the config's values came from
    estimated: bool = False  # whether captions were measured without a tokenizer

    def __repr__(self) -> str:
        sizes = f"{counted(self.layout.length, 'token')} in {counted(self.layout.sample_count, 'sample')}"
        return f"<Batch {self.name!r}: {sizes}>"

    def _repr_html_(self) -> str:
        from seqviz.figures.notebook import batch_html

        return batch_html(self)

    @property
    def num_layers(self) -> int:
        return len(self.runtime.windows) if self.runtime else self.model.num_layers

    def declared_mask(self) -> Mask:
        """The mask that the splits declare."""
        return self._declared_mask

    @cached_property
    def _declared_mask(self) -> Mask:
        layout = self.layout
        return Mask(layout.length, split_blocks(layout.document_lens, layout.splits.length, layout.splits.mode))

    def mask(self, layer: int = 0) -> Mask:
        """The mask that this layer applies."""
        if not hasattr(layer, "__index__") or not 0 <= layer < self.num_layers:
            raise SeqvizError(f"There is no layer {layer!r}. Use 0 to {self.num_layers - 1}.")
        return self.runtime.mask(operator.index(layer)) if self.runtime else self.declared_mask()

    def to_dict(self) -> dict[str, Any]:
        """The packer's outputs as plain data."""
        return split_fields(self.layout) | {"position_ids": self._position_ids().tolist()}

    def tensors(self) -> dict[str, "torch.Tensor"]:
        """The packer's outputs by name, on the batch's device."""
        import torch

        arrays = {
            "position_ids": self._position_ids(),
            "sample_lens": self.layout.document_lens,
            "split_lens": self.layout.splits.length,
            "cu_seqlens": offsets(self.layout.document_lens).astype(np.int32),
        }
        return {name: torch.tensor(array, device=self.context.device) for name, array in arrays.items()}

    def verified_digest(self) -> bytes:
        """For a batch that shows part of a file: reads all of it, refuses it if altered, and gives its digest."""
        return b""

    def metadata(self) -> dict[str, str]:
        """What is saved beside `tensors()` because it is no tensor. Values are JSON."""
        return {"seqviz_format": "1", "attn_modes": json.dumps(split_fields(self.layout)["attn_modes"])}

    def _position_ids(self) -> Any:
        positions = self.layout.positions(self.layout.tokens(np.arange(self.layout.length)))
        return positions[0] if len(positions) == 1 else positions


def split_fields(layout: Layout) -> dict[str, Any]:
    labels = [mode.label for mode in Mode]
    return {
        "sequence_length": layout.length,
        "sample_lens": layout.document_lens.tolist(),
        "split_lens": layout.splits.length.tolist(),
        "attn_modes": [labels[mode] for mode in layout.splits.mode.tolist()],
    }


def configured_runtime(
    layout: Layout, media: Media, attention: Attention, model: Model
) -> tuple[Runtime, tuple[Finding, ...]]:
    """The runtime that a config's `attention` asks for. Only figures that the config states are held against it."""
    parameters = attention.natten_parameter_list
    counts_layers = isinstance(parameters, list | tuple) and parameters and "num_layers" not in model.model_fields_set
    try:
        runtime = plan_runtime(
            layout,
            media,
            num_layers=len(parameters or ()) if counts_layers else model.num_layers,
            **dict(attention),
        )
    except SeqvizError as error:
        raise SeqvizError(f"attention.{problem}" for problem in error.problems) from None
    heads = model.num_heads if "num_heads" in model.model_fields_set else None
    return runtime, tuple(runtime_findings(runtime, heads))
