"""What a batch should be: the yardstick against which `seqviz.check` compares it.

It is plain data, so that it can be printed and stored with a verdict. `seqviz.checks.expecting` resolves it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Objective(StrEnum):
    """What the labels teach."""

    NEXT_TOKEN = "next-token"
    MASKED_TOKEN = "masked-token"  # a masked language model or masked diffusion: the label is the hidden token
    TOKEN_CLASSES = "token-classes"  # a class for each token, as in tagging
    SAMPLE_CLASSES = "sample-classes"  # a class or a score for each row
    SEQUENCE_TO_SEQUENCE = "sequence-to-sequence"  # the labels are a decoder's own sequence
    DENOISING = "denoising"  # diffusion on latents, with no labels
    NONE = "none"  # there is no loss, as in inference
    UNKNOWN = "unknown"  # nothing states it, and the labels fit none of the above


class PositionScheme(StrEnum):
    """How position ids advance."""

    PER_SAMPLE = "per-sample"  # by one, starting anew in each sample
    RUNNING = "running"  # by one, through the whole row
    AFTER_CACHE = "after-cache"  # by one, from the number of tokens in the KV cache
    MROPE = "mrope"  # time, height and width, which advance together on text
    SPLITS = "splits"  # by one on text; a packer of splits has its own scheme for images and clips
    CUSTOM = "custom"  # the user's own, of which only the range is checked


OVERRIDES = {
    "objective": "objective",
    "label_shift": "label_convention",
    "ignore_index": "ignore_index",
    "samples": "samples_from",
    "masks": "intended_mask",
    "positions": "position_scheme",
}
"""The key of the context that overrides each field of an `Expectation`."""


@dataclass(frozen=True)
class Expected(Generic[T]):
    """One field of an expectation.

    Attributes:
        value: What is expected: a number, or a few words.
        source: Where that came from, such as "the context" or "cu_seqlens".
    """

    value: T
    source: str

    def __str__(self) -> str:
        return f"{self.value} (from {self.source})"


@dataclass(frozen=True, kw_only=True)
class Expectation:
    """What a batch was compared with. A field is None if the batch has no such thing, as with a shift and no labels.

    Attributes:
        objective: What the labels teach, such as `"next-token"`.
        label_shift: `"shifted-by-model"` if labels equal the ids, or `"pre-shifted"` if each is the next id.
        ignore_index: The label that means no loss.
        samples: How the tokens divide into samples.
        masks: The attention mask that each layer should have.
        positions: How position ids should advance, such as `"per-sample"`.

    Example:
        >>> import seqviz
        >>> batch = {"input_ids": [[1, 5, 2]], "labels": [[-100, 5, 2]]}
        >>> print(seqviz.check(batch, {"ignore_index": -100}).expectation.ignore_index)
        -100 (from the context)
    """

    objective: Expected[Objective] | None = None
    label_shift: Expected[str] | None = None
    ignore_index: Expected[int] | None = None
    samples: Expected[str] | None = None
    masks: Expected[str] | None = None
    positions: Expected[PositionScheme] | None = None

    def __iter__(self) -> Iterator[tuple[str, Expected[Any]]]:
        """Yield the name and the value of each field that the batch has."""
        for field in fields(self):
            if (expected := getattr(self, field.name)) is not None:
                yield field.name, expected

    def __str__(self) -> str:
        # The value of `samples` names itself: "3 samples".
        labels = {name: "" if name == "samples" else f"{name.replace('_', ' ')} " for name, _ in self}
        return "; ".join(f"{labels[name]}{expected}" for name, expected in self)


def expectation_as_dict(expectation: Expectation) -> dict[str, dict[str, Any]]:
    """Give each field as plain data: `{"ignore_index": {"value": -100, "source": "the context"}}`."""
    return {
        name: {
            "value": expected.value if isinstance(expected.value, int) else str(expected.value),
            "source": expected.source,
        }
        for name, expected in expectation
    }
