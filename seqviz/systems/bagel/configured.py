"""An interleaved batch from its config."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.core.batch import Batch, PackContext, Traits, split_fields
from seqviz.core.errors import error_location
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Ints
from seqviz.systems.bagel.documents import PATCHES, Item, Sample, interleaved_layout
from seqviz.systems.bagel.notes import interleaved_findings
from seqviz.systems.bagel.presets import PATCH_ID, TRAITS
from seqviz.systems.bagel.schema import ItemSpec, Markers, Options, Schema

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class InterleavedBatch(Batch):
    system: str = "interleaved"
    traits: Traits = TRAITS
    options: Options

    def index_tensors(self) -> dict[str, "torch.Tensor"]:
        """Every output that has an entry for each token of some kind."""
        from seqviz.core.devices import resolve_device
        from seqviz.systems.bagel.tensors import index_tensors

        return index_tensors(self.layout, self.options, resolve_device(self.context.device))

    def to_dict(self) -> dict[str, Any]:
        return split_fields(self.layout) | {name: each.tolist() for name, each in self.index_tensors().items()}

    def tensors(self) -> dict[str, "torch.Tensor"]:
        import torch

        lengths = {"sample_lens": self.layout.document_lens, "split_lens": self.layout.splits.length}
        moved = {name: torch.tensor(array, device=self.context.device) for name, array in lengths.items()}
        return self.index_tensors() | moved

    def token_values(self) -> dict[str, Ints]:
        tensors, ids = self.index_tensors(), np.full(self.layout.length, NO_ID)
        for own, places in (("vit_position_ids", "vit_token_indexes"), ("latent_position_ids", "vae_token_indexes")):
            if f"packed_{own}" in tensors:
                ids[tensors[f"packed_{places}"].cpu().numpy()] = tensors[f"packed_{own}"].cpu().numpy()
        return {PATCH_ID: ids}

    def side_outputs(self) -> dict[str, "torch.Tensor"]:
        return self.tensors()

    def metadata(self) -> dict[str, str]:
        return super().metadata() | {"sequence_length": str(self.layout.length)}


def pack(spec: Schema, context: PackContext) -> InterleavedBatch:
    samples = [
        Sample([_item(item, f"samples[{s}].items[{i}]", context) for i, item in enumerate(sample.items)], sample.repeat)
        for s, sample in enumerate(spec.samples)
    ]
    return interleaved_batch(samples, spec.options, spec.special_tokens, context)


def interleaved_batch(
    samples: Sequence[Sample], options: Options, markers: Markers, context: PackContext
) -> InterleavedBatch:
    layout = interleaved_layout(samples, options, markers)
    findings = tuple(interleaved_findings(layout, options))
    return InterleavedBatch(layout=layout, options=options, findings=findings, context=context)


def _item(item: ItemSpec, place: str, context: PackContext) -> Item:
    if item.text:
        with error_location(f"{place}.text"):
            return Item("text", item.loss, item.text.token_ids(context.tokenizer))
    form = next(form for form in PATCHES if getattr(item, form))
    frame_indexes = item.frame_indexes if item.vae_video else (0,)
    return Item(form, item.loss, pixels=getattr(item, form), frame_indexes=frame_indexes)
