"""A batch: a layout, layers and facts."""

import json
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from seqviz.core import limits
from seqviz.core.batch.layers import Basis, Layer, declared_mask
from seqviz.core.batch.traits import Traits
from seqviz.core.config.config import Config
from seqviz.core.display import Displayed
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding, Layout, Mode
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.timeline import Timeline
from seqviz.core.layout.view import TokenView, token_view
from seqviz.core.masks import Mask
from seqviz.core.model.config import ModelConfig, model_config_from
from seqviz.core.run_lengths import Bools, Ints, ints
from seqviz.core.tokenizer import Tokenizer

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class PackContext:
    """What packing needs beside the config. All of it is the user's choice, never a file's."""

    device: str = "cpu"
    tokenizer: Tokenizer | None = None
    attachments: Mapping[str, bytes] = field(default_factory=dict)  # files opened with the config, by name


class Origin(Protocol):
    """An importer's record of where a config's values came from."""

    def findings(self) -> Iterable[Finding]: ...


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Batch(Displayed):
    """A system with outputs of its own extends it. Other code asks what a batch has, never which class it is."""

    layout: Layout
    layers: tuple[Layer, ...] = ()  # one for each layer, or one for all; by default the declared mask
    source_model_config: Mapping[str, Any] = field(default_factory=dict)  # what the config or the file says
    overrides: Mapping[str, Any] = field(default_factory=dict)  # and what the user has added
    traits: Traits = field(default_factory=Traits)
    position_basis: Basis = "specified"
    name: str = ""
    description: str = ""
    findings: tuple[Finding, ...] = ()
    system: str = ""  # the `layout` of the packer that made it
    config: Config | None = None
    context: PackContext = field(default_factory=PackContext)
    origin: Origin | None = None
    estimated: bool = False  # whether captions were measured without a tokenizer
    time_margin: float = 0  # a gap after the text, which hides other differences in time unless it is taken out
    zeroed: tuple[Ints, Ints] = (ints([]), ints([]))  # starts and stops of the keys whose values are zeroed
    other_loss: Bools | None = None  # the rows that learn from something which is no token of theirs
    not_observed: tuple[tuple[str, str], ...] = ()  # a rule or subject that is listed as not run, and what it needs
    batch_names: tuple[str, ...] = ()  # of all the batches in its file, where there are several
    parts: tuple[object, ...] = ()  # what only some batches have, such as a dump's tensors

    def __repr__(self) -> str:
        sizes = f"{pluralize(self.layout.length, 'token')} in {pluralize(self.layout.sample_count, 'sample')}"
        return f"<Batch {self.name!r}: {sizes}>"

    def part(self, kind: type[T]) -> T | None:
        return next((part for part in self.parts if isinstance(part, kind)), None)

    @cached_property
    def model_config(self) -> ModelConfig:
        return model_config_from(self.source_model_config, self.overrides)

    def with_overrides(self, overrides: Mapping[str, Any]) -> "Batch":
        """With this context in place of the user's earlier one."""
        model_config_from(self.source_model_config, overrides)
        return replace(self, overrides=overrides)

    def with_context(self, context: Mapping[str, Any]) -> "Batch":
        """With this context on top of the user's earlier one."""
        return self.with_overrides({**self.overrides, **context}) if context else self

    def to_check(self) -> "Batch":
        """What the rules are run on."""
        return self

    @property
    def as_packed(self) -> "Batch":
        """The batch as its system made it, for that system's pages and panels. Only a reopened batch is not that."""
        return self

    def siblings(self) -> Iterator["Batch"]:
        """All the batches of its file in order, itself included."""
        yield self

    @cached_property
    def view(self) -> TokenView:
        return token_view(self.layout, splits=self.traits.splits, positions=self.position_basis != "assumed")

    @property
    def num_layers(self) -> int:
        """1 where all layers are alike and nothing says how many there are."""
        return len(self.layers) if len(self.layers) > 1 else self.model_config.num_layers or 1

    @property
    def knows_layers(self) -> bool:
        return len(self.layers) > 1 or bool(self.model_config.num_layers)

    def layer(self, number: int = 0) -> Layer:
        count = self.num_layers if self.knows_layers else limits.LAYERS
        if not hasattr(number, "__index__") or not 0 <= number < count:
            raise SeqvizError(f"There is no layer {number!r}. Use 0 to {count - 1}.")
        return self.layers[operator.index(number) % len(self.layers)] if self.layers else self._declared

    @cached_property
    def distinct_layers(self) -> dict[Layer, int]:
        """Each with the number of the first layer that is like it."""
        first: dict[Layer, int] = {}
        for number, layer in enumerate(self.layers or (self._declared,)):
            first.setdefault(layer, number)
        return first

    def mask(self, layer: int = 0) -> Mask:
        """The mask that this layer applies."""
        return self.layer(layer).mask

    def basis(self, layer: int = 0) -> Basis:
        """How this layer's mask is known: `specified`, `given`, `measured` or `assumed`."""
        return self.layer(layer).basis

    @property
    def has_snapshot(self) -> bool:
        """Whether its layout and masks cannot be read back from its tensors, and so are saved beside them."""
        bases = {self.position_basis, *(layer.basis for layer in self.distinct_layers)}
        return bool(bases & {"specified", "measured"} or self.not_observed)

    def declared_mask(self) -> Mask:
        """The mask that the splits declare."""
        return self._declared.mask

    @cached_property
    def _declared(self) -> Layer:
        layout = self.layout
        return Layer(lambda: declared_mask(layout))

    def timelines(self, sample: int) -> Sequence[Timeline]:
        """The sample's modalities that have a rate on an mRoPE clock."""
        return ()

    def token_values(self) -> dict[str, Ints]:
        """By name, whatever else it has for each token, such as a flat 2D id; NO_ID where a token has none."""
        return {}

    def side_outputs(self) -> dict[str, "torch.Tensor"]:
        """Outputs that may differ where two layouts do not, such as flat 2D ids or audio codes."""
        return {}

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
            "cu_seqlens": self.layout.documents.offsets.astype(np.int32),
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
