"""`Batch`: a layout, the mask of each layer, and what is known about the model."""

import json
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import numpy as np

from seqviz.core import limits
from seqviz.core.batch.layers import Basis, Layer, declared_mask
from seqviz.core.batch.leaks import LEAK_RULE
from seqviz.core.batch.ruled import config_with_rule, ruled_layers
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
from seqviz.core.rules.applying import RuleMasks
from seqviz.core.rules.fields import token_table
from seqviz.core.run_lengths import Bools, Ints, ints
from seqviz.core.tokenizer import Tokenizer

if TYPE_CHECKING:
    import pandas as pd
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
    """A batch of packed or padded samples, as `seqviz.pack` and `seqviz.trace` return.

    A system with further outputs subclasses it. Other code asks what a batch has, and never which class it is.

    Attributes:
        name: The name given in the config.
        description: The description given in the config.
        num_layers: The number of layers. If nothing states it, this is 1, and `mask` accepts any layer.
        estimated: Whether the lengths of captions were estimated, for lack of a tokenizer.
        findings: The packer's notes and warnings. `seqviz.check` runs the rules as well.

    Example:
        >>> import seqviz
        >>> seqviz.pack({"input_ids": [[5, 6, 7, 8]], "position_ids": [[0, 1, 0, 1]]})
        <Batch ...: 4 tokens in 2 samples>
    """

    layout: Layout
    layers: tuple[Layer, ...] = ()  # one for each layer, or one for all; by default the declared mask
    source_model_config: Mapping[str, Any] = field(default_factory=dict)  # what the config or the file says
    overrides: Mapping[str, Any] = field(default_factory=dict)  # the user's `context`, which wins over the source
    traits: Traits = field(default_factory=Traits)
    position_basis: Basis = "specified"
    name: str = ""
    description: str = ""
    findings: tuple[Finding, ...] = ()
    system: str = ""  # the `layout` of the packer that made it
    config: Config | None = None
    context: PackContext = field(default_factory=PackContext)
    origin: Origin | None = None
    estimated: bool = False
    # A gap in mRoPE time after the text. Figures take it out, because it would dwarf every other difference in time.
    time_margin: float = 0
    zeroed: tuple[Ints, Ints] = (ints([]), ints([]))  # starts and stops of the keys whose values are zeroed
    other_loss: Bools | None = None  # flags the rows that have a loss other than their tokens' labels
    not_observed: tuple[tuple[str, str], ...] = ()  # checks to list as not run, each with what it would need
    assumptions: tuple[str, ...] = ()  # what a measurement took for granted, in words; the verdict prints them
    batch_names: tuple[str, ...] = ()  # of all the batches in its file, where there are several
    parts: tuple[object, ...] = ()  # what only some batches have, such as a dump's tensors

    def __repr__(self) -> str:
        sizes = f"{pluralize(self.layout.length, 'token')} in {pluralize(self.layout.sample_count, 'sample')}"
        return f"<Batch {self.name!r}: {sizes}>"

    def part(self, kind: type[T]) -> T | None:
        """Return the entry of `parts` that has this type, or None."""
        return next((part for part in self.parts if isinstance(part, kind)), None)

    @cached_property
    def model_config(self) -> ModelConfig:
        return model_config_from(self.source_model_config, self.overrides)

    def with_overrides(self, overrides: Mapping[str, Any]) -> "Batch":
        """Return a copy whose overrides are replaced by these. Invalid ones raise `SeqvizError` now, and not later."""
        model_config_from(self.source_model_config, overrides)
        return replace(self, overrides=overrides)

    def with_context(self, context: Mapping[str, Any]) -> "Batch":
        """Return the batch with these overrides added to the ones that it has."""
        return self.with_overrides({**self.overrides, **context}) if context else self

    def to_check(self) -> "Batch":
        """Return the batch that the rules should run on. A subclass may give another than itself."""
        return self

    @property
    def as_packed(self) -> "Batch":
        """The batch as its system made it, for that system's pages. Only for a reopened batch is that another one."""
        return self

    def siblings(self) -> Iterator["Batch"]:
        """All the batches of its file in order, itself included."""
        yield self

    @cached_property
    def view(self) -> TokenView:
        return token_view(self.layout, splits=self.traits.splits, positions=self.position_basis != "assumed")

    @property
    def num_layers(self) -> int:
        """The number of layers, or 1 if all layers are alike and nothing says how many there are."""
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
        """Each distinct layer, with the number of the first layer that is like it."""
        first: dict[Layer, int] = {}
        for number, layer in enumerate(self.layers or (self._declared,)):
            first.setdefault(layer, number)
        return first

    def mask(self, layer: int = 0) -> Mask:
        """Return the attention mask that a layer applies.

        Args:
            layer: The layer's number, from 0.

        Returns:
            The mask over all tokens. The rows of a padded batch lie end to end in it.

        Raises:
            SeqvizError: If there is no such layer.

        Example:
            >>> import seqviz
            >>> seqviz.pack({"input_ids": [[5, 6, 7, 8]]}).mask()
            <Mask of 4 tokens, 10 allowed pairs>
        """
        return self.layer(layer).mask

    def with_mask(self, rule: str | Callable[..., Any]) -> Self:
        """Return a copy whose attention layers apply a rule. Samples stay apart, and padding stays hidden.

        Args:
            rule: A condition on the query `q` and the key `k`, as text or as a function of `(q, k)`. `tokens` lists
                their fields. Text may also use `layer`, the layer's number, and `base`, which is whether the batch's
                mask without any rule allows the pair. A function gets those two if it has parameters of those names.

        Returns:
            The new batch. Its masks are `"specified"`, and its tensors are unchanged.

        Raises:
            SeqvizError: If the rule cannot be read, or is past a limit of size or work.

        Example:
            >>> import seqviz
            >>> batch = seqviz.pack({"input_ids": [[5, 6, 7, 8]]})
            >>> batch.with_mask("base and q.index - k.index < 2").mask()
            <Mask of 4 tokens, 7 allowed pairs>
            >>> batch.with_mask(lambda q, k: q.index // 2 == k.index // 2).mask()
            <Mask of 4 tokens, 8 allowed pairs>
        """
        masks = RuleMasks(rule, self.layout)
        layers = self.layers or (self._declared,)
        if masks.differs_by_layer:
            if not self.knows_layers:
                raise SeqvizError(
                    "the rule uses `layer`, but nothing says how many layers there are. Give `num_layers`, under a "
                    "config's `model` or in a dump's context."
                )
            layers = tuple(self.layer(number) for number in range(self.num_layers))
        findings = tuple(finding for finding in self.findings if finding.rule != LEAK_RULE)
        if self.config and not masks.uses_base:
            # What the packer found about its own mask no longer holds.
            findings = tuple(finding for finding in findings if finding.topic != "mask")
        config = config_with_rule(self.config, masks.text)
        return replace(self, layers=ruled_layers(layers, masks), config=config, findings=findings)

    def tokens(self) -> "pd.DataFrame":
        """List what each token is, in the fields that a rule of `with_mask` can use.

        Returns:
            One row for each token, with its `sample`, `index` within the sample, `modality`, `item`, `frame`, `row`,
            `column`, `camera`, `noisy`, `split`, `position`, `position_h` and `position_w`. A number that a token
            lacks is −1.

        Raises:
            SeqvizError: If the batch has more than 33,554,432 tokens.

        Example:
            >>> import seqviz
            >>> seqviz.pack({"input_ids": [[5, 6, 7]], "position_ids": [[0, 1, 0]]}).tokens()["index"].tolist()
            [0, 1, 0]
        """
        limits.require_within(self.layout.length, limits.SAVED_TOKENS, "tokens in a table", "Use a shorter batch.")
        return token_table(self.layout)

    def basis(self, layer: int = 0) -> Basis:
        """Say how a layer's mask is known.

        Args:
            layer: The layer's number, from 0.

        Returns:
            `"specified"` if it was computed from a config, `"given"` if it was read from a dump, `"measured"` if it was
            recorded from a model, and `"assumed"` if it was inferred.

        Raises:
            SeqvizError: If there is no such layer.

        Example:
            >>> import seqviz
            >>> seqviz.pack({"samples": [{"text": 4}]}).basis()
            'specified'
        """
        return self.layer(layer).basis

    @property
    def has_snapshot(self) -> bool:
        """Whether its layout and masks cannot be read back from its tensors, and so are saved beside them."""
        bases = {self.position_basis, *(layer.basis for layer in self.distinct_layers)}
        was_run = self.layout.measured_loss or self.layout.comparisons
        return bool(bases & {"specified", "measured"} or self.not_observed or was_run)

    def declared_mask(self) -> Mask:
        """Return the mask that the batch's splits declare. A layer may apply another, such as a sliding window.

        Returns:
            The mask that `Mask.from_splits` describes.

        Raises:
            Nothing: every batch has a declared mask.

        Example:
            >>> import seqviz
            >>> seqviz.pack({"input_ids": [[5, 6, 7, 8]], "position_ids": [[0, 1, 0, 1]]}).declared_mask()
            <Mask of 4 tokens, 6 allowed pairs>
        """
        return self._declared.mask

    @cached_property
    def _declared(self) -> Layer:
        layout = self.layout
        return Layer(lambda: declared_mask(layout))

    def timelines(self, sample: int) -> Sequence[Timeline]:
        """The sample's modalities that have a rate on an mRoPE clock."""
        return ()

    def token_values(self) -> dict[str, Ints]:
        """Return further values for each token by name, such as flat 2D ids. A token with none has NO_ID."""
        return {}

    def side_outputs(self) -> dict[str, "torch.Tensor"]:
        """Outputs that may differ where two layouts do not, such as flat 2D ids or audio codes."""
        return {}

    def to_dict(self) -> dict[str, Any]:
        """Return the packer's outputs as plain data, which `json.dumps` accepts.

        Returns:
            The outputs by name, such as `sample_lens`, `split_lens` and `position_ids`. Which there are depends on the
            packer.

        Example:
            >>> import seqviz
            >>> seqviz.pack({"input_ids": [[5, 6, 7, 8]], "position_ids": [[0, 1, 0, 1]]}).to_dict()["sample_lens"]
            [2, 2]
        """
        return split_fields(self.layout) | {"position_ids": self._position_ids().tolist()}

    def tensors(self) -> dict[str, "torch.Tensor"]:
        """Return the packer's outputs as tensors.

        Returns:
            The tensors by name, on the device that was given to `seqviz.pack`. Which there are depends on the packer.

        Example:
            >>> import seqviz
            >>> seqviz.pack("samples/cosmos-video-with-sound.yaml").tensors()["position_ids"].shape[0]
            3
        """
        import torch

        arrays = {
            "position_ids": self._position_ids(),
            "sample_lens": self.layout.document_lens,
            "split_lens": self.layout.splits.length,
            "cu_seqlens": self.layout.documents.offsets.astype(np.int32),
        }
        return {name: torch.tensor(array, device=self.context.device) for name, array in arrays.items()}

    def verified_digest(self) -> bytes:
        """If the batch shows part of a file, read the whole file, raise if it was altered, and return its digest."""
        return b""

    def metadata(self) -> dict[str, str]:
        """Return the outputs that are not tensors, as JSON strings to save beside `tensors()`."""
        metadata = {"seqviz_format": "1", "attn_modes": json.dumps(split_fields(self.layout)["attn_modes"])}
        if self.traits.streams and self.description:
            metadata["description"] = json.dumps(self.description)  # it says how to read a recording's picture
        return metadata

    def _position_ids(self) -> Any:
        positions = self.layout.positions(self.layout.tokens(np.arange(self.layout.length)))
        return positions[0] if len(positions) == 1 else positions


def split_fields(layout: Layout) -> dict[str, Any]:
    """Describe a layout's documents and splits as plain data, under the names that Cosmos and BAGEL use."""
    labels = [mode.label for mode in Mode]
    return {
        "sequence_length": layout.length,
        "sample_lens": layout.document_lens.tolist(),
        "split_lens": layout.splits.length.tolist(),
        "attn_modes": [labels[mode] for mode in layout.splits.mode.tolist()],
    }
