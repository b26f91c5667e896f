"""The `splits` layout, in which the user writes a mask directly as a list of causal, full and noise splits."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from seqviz.analysis.compare.stated_masks import mask_switches
from seqviz.analysis.compare.switches import Switch
from seqviz.core.batch import Batch, PackContext
from seqviz.core.config.schema import Spec
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Document, Kind, Modality, Mode, Placement, Segment, Split, build_layout
from seqviz.core.validation.fields import Count, Size, StrictModel, Word
from seqviz.formats.config.stated_mask import StatedMask
from seqviz.formats.stated_masks import with_stated_mask
from seqviz.systems.cosmos.attention.layers import with_attention
from seqviz.systems.cosmos.attention.runtime import VisionItems
from seqviz.systems.cosmos.schema import Attention
from seqviz.systems.cosmos.switches import attention_switches


class SplitSpec(StrictModel):
    """A run of tokens with one attention mode."""

    length: Count
    mode: Annotated[Literal["causal", "full", "noise"], Word]
    name: str = ""


class SampleSpec(StrictModel):
    splits: tuple[SplitSpec, ...] = Field(min_length=1)
    repeat: Size = 1


class SplitsAttention(Attention, StatedMask):
    """Cosmos's attention settings, plus a sliding window, chunks or a bidirectional prompt."""


class Schema(Spec):
    attention: SplitsAttention = SplitsAttention()
    samples: tuple[SampleSpec, ...] = Field(min_length=1)


def pack(spec: Schema, context: PackContext) -> Batch:
    """Build the batch of a `splits` config."""
    batch = Batch(layout=build_layout([_document(sample) for sample in spec.samples]))
    attention = Attention(**{name: getattr(spec.attention, name) for name in Attention.model_fields})
    if spec.attention.changes_the_mask:
        return _apply_stated_mask(batch, spec)
    # Splits may come in any order, and only flex attention applies every order as it is declared.
    if not attention.implementation and attention.natten_parameter_list is None and attention.cp_world_size == 1:
        attention = attention.model_copy(update={"implementation": "flex"})
    return with_attention(batch, VisionItems(), attention, spec.model)


def _apply_stated_mask(batch: Batch, spec: Schema) -> Batch:
    """Apply the config's sliding window, chunks or bidirectional prompt. A sample's first split is its prompt."""
    if spec.attention.implementation not in (None, "flex") or spec.attention.natten_parameter_list is not None:
        raise SeqvizError(
            "attention: only flex applies a sliding window, chunks or a bidirectional prompt. Leave out "
            "`implementation` and `natten_parameter_list`."
        )
    batch = replace(batch, source_model_config={"cp_size": spec.attention.cp_world_size})
    return with_stated_mask(batch, spec.attention, spec.model, prompts=batch.layout.segments.item == 0)


def splits_switches(batch: Batch) -> dict[str, Switch]:
    """List the settings that Compare can change. Only flex applies a stated mask, so those switches also select it."""
    flex = {"implementation": None, "natten_parameter_list": None}

    def under_flex(switch: Switch) -> Switch:
        return replace(switch, overrides=lambda value: {"attention": switch.overrides(value)["attention"] | flex})

    return attention_switches(batch) | {name: under_flex(switch) for name, switch in mask_switches(batch).items()}


def _document(sample: SampleSpec) -> Document:
    """Lay out one sample. Splits do not define positions, so they simply count up from 0 through the sample."""
    splits, position = [], 0
    for number, split in enumerate(sample.splits):
        kind = Kind(Modality.TOKENS, split.name or f"split {number}", "token")
        segment = Segment(kind, split.length, Placement(position), item=number)
        splits.append(Split(Mode[split.mode.upper()], [segment], split.name))
        position += split.length
    return Document(splits, sample.repeat)
