"""The batch of interleaved samples, and the packer that builds it from a `layout: interleaved` config."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.core.batch import Batch, PackContext, Traits, split_fields
from seqviz.core.errors import error_location
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Ints
from seqviz.systems.bagel.documents import PATCH_KINDS, BagelItem, BagelSample, interleaved_layout
from seqviz.systems.bagel.notes import interleaved_findings
from seqviz.systems.bagel.presets import PATCH_ID, PATCH_ID_TENSORS, TRAITS
from seqviz.systems.bagel.schema import ItemSpec, Markers, Options, Schema

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class InterleavedBatch(Batch):
    """Samples packed into one sequence as BAGEL does, with the options that they were packed by."""

    system: str = "interleaved"
    traits: Traits = TRAITS
    options: Options

    def index_tensors(self) -> dict[str, "torch.Tensor"]:
        """Build the model's per-token inputs: ids, positions, and the indexes of each modality and of each loss."""
        from seqviz.core.devices import resolve_device
        from seqviz.systems.bagel.tensors import index_tensors

        return index_tensors(self.layout, self.options, resolve_device(self.context.device))

    def to_dict(self) -> dict[str, Any]:
        return split_fields(self.layout) | {name: tensor.tolist() for name, tensor in self.index_tensors().items()}

    def tensors(self) -> dict[str, "torch.Tensor"]:
        import torch

        lengths = {"sample_lens": self.layout.document_lens, "split_lens": self.layout.splits.length}
        length_tensors = {name: torch.tensor(array, device=self.context.device) for name, array in lengths.items()}
        return self.index_tensors() | length_tensors

    def token_values(self) -> dict[str, Ints]:
        tensors = self.index_tensors()
        ids = np.full(self.layout.length, NO_ID)
        for ids_name, indexes_name in PATCH_ID_TENSORS:
            ids[tensors[indexes_name].cpu().numpy()] = tensors[ids_name].cpu().numpy()
        return {PATCH_ID: ids}

    def side_outputs(self) -> dict[str, "torch.Tensor"]:
        return self.tensors()

    def metadata(self) -> dict[str, str]:
        return super().metadata() | {"sequence_length": str(self.layout.length)}


def pack(spec: Schema, context: PackContext) -> InterleavedBatch:
    samples = []
    for sample_index, sample in enumerate(spec.samples):
        items = [
            _item_from_spec(item, f"samples[{sample_index}].items[{item_index}]", context)
            for item_index, item in enumerate(sample.items)
        ]
        samples.append(BagelSample(items, sample.repeat))
    return interleaved_batch(samples, spec.options, spec.special_tokens, context)


def interleaved_batch(
    samples: Sequence[BagelSample], options: Options, markers: Markers, context: PackContext
) -> InterleavedBatch:
    layout = interleaved_layout(samples, options, markers)
    findings = tuple(interleaved_findings(layout, options))
    return InterleavedBatch(layout=layout, options=options, findings=findings, context=context)


def _item_from_spec(item: ItemSpec, location: str, context: PackContext) -> BagelItem:
    if item.text:
        with error_location(f"{location}.text"):
            return BagelItem("text", item.loss, item.text.token_ids(context.tokenizer))
    form = next(form for form in PATCH_KINDS if getattr(item, form))
    frame_indexes = item.frame_indexes if item.vae_video else (0,)
    return BagelItem(form, item.loss, pixels=getattr(item, form), frame_indexes=frame_indexes)
