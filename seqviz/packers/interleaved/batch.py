"""An interleaved batch from its config."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from seqviz.errors import at
from seqviz.packers.batch import Batch, Context, split_fields
from seqviz.packers.interleaved.documents import PATCHES, Item, Sample, interleaved_layout
from seqviz.packers.interleaved.notes import interleaved_findings
from seqviz.packers.interleaved.schema import ItemSpec, Markers, Options, Schema

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class InterleavedBatch(Batch):
    options: Options

    def index_tensors(self) -> dict[str, "torch.Tensor"]:
        """Every output that has an entry for each token of some kind."""
        from seqviz.devices import resolve_device
        from seqviz.packers.interleaved.tensors import index_tensors

        return index_tensors(self.layout, self.options, resolve_device(self.context.device))

    def to_dict(self) -> dict[str, Any]:
        return split_fields(self.layout) | {name: each.tolist() for name, each in self.index_tensors().items()}

    def tensors(self) -> dict[str, "torch.Tensor"]:
        import torch

        lengths = {"sample_lens": self.layout.document_lens, "split_lens": self.layout.splits.length}
        moved = {name: torch.tensor(array, device=self.context.device) for name, array in lengths.items()}
        return self.index_tensors() | moved

    def metadata(self) -> dict[str, str]:
        return super().metadata() | {"sequence_length": str(self.layout.length)}


def pack(spec: Schema, context: Context) -> InterleavedBatch:
    samples = [
        Sample([_item(item, f"samples[{s}].items[{i}]", context) for i, item in enumerate(sample.items)], sample.repeat)
        for s, sample in enumerate(spec.samples)
    ]
    return interleaved_batch(samples, spec.options, spec.special_tokens, context)


def interleaved_batch(
    samples: Sequence[Sample], options: Options, markers: Markers, context: Context
) -> InterleavedBatch:
    layout = interleaved_layout(samples, options, markers)
    findings = tuple(interleaved_findings(layout, options))
    return InterleavedBatch(layout=layout, options=options, findings=findings, context=context)


def _item(item: ItemSpec, place: str, context: Context) -> Item:
    if item.text:
        with at(f"{place}.text"):
            return Item("text", item.loss, item.text.token_ids(context.tokenizer))
    form = next(form for form in PATCHES if getattr(item, form))
    frame_indexes = item.frame_indexes if item.vae_video else (0,)
    return Item(form, item.loss, pixels=getattr(item, form), frame_indexes=frame_indexes)
