"""`layout: splits`: any declared mask, written split by split."""

from typing import Annotated, Literal

from pydantic import Field

from seqviz.batch import Batch, PackContext
from seqviz.config.fields import Count, Section, Size, Word
from seqviz.config.schema import Spec
from seqviz.layout import Document, Kind, Modality, Mode, Placement, Segment, Split, build_layout
from seqviz.systems.cosmos.attention.layers import with_attention
from seqviz.systems.cosmos.attention.runtime import VisionItems
from seqviz.systems.cosmos.schema import Attention


class SplitSpec(Section):
    length: Count
    mode: Annotated[Literal["causal", "full", "noise"], Word]
    name: str = ""


class SampleSpec(Section):
    splits: tuple[SplitSpec, ...] = Field(min_length=1)
    repeat: Size = 1


class Schema(Spec):
    attention: Attention = Attention()
    samples: tuple[SampleSpec, ...] = Field(min_length=1)


def pack(spec: Schema, context: PackContext) -> Batch:
    layout = build_layout([_document(sample) for sample in spec.samples])
    attention = spec.attention
    # Splits may come in any order, which only flex applies as declared.
    if not attention.implementation and attention.natten_parameter_list is None and attention.cp_world_size == 1:
        attention = attention.model_copy(update={"implementation": "flex"})
    return with_attention(Batch(layout=layout), VisionItems(), attention, spec.model)


def _document(sample: SampleSpec) -> Document:
    """Positions count through the sample, since splits say nothing of them."""
    splits, position = [], 0
    for number, split in enumerate(sample.splits):
        kind = Kind(Modality.TOKENS, split.name or f"split {number}", "token")
        segment = Segment(kind, split.length, Placement(position), item=number)
        splits.append(Split(Mode[split.mode.upper()], [segment], split.name))
        position += split.length
    return Document(splits, sample.repeat)
