"""What changed between two batches, as facts and as plain sentences."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.analysis.compare.differences import Difference, difference_at, pair_from
from seqviz.analysis.compare.fields import FieldDifference, field_differences
from seqviz.analysis.compare.masks import MaskDifference
from seqviz.analysis.compare.matching import Matching, match
from seqviz.analysis.compare.values import id_changes, loss_changes, position_changes
from seqviz.core.batch import Batch
from seqviz.core.layout import Layout
from seqviz.core.layout.naming import describe_token, percent, pluralize
from seqviz.core.run_lengths import ints
from seqviz.formats.dumps.keys import DumpInputs

if TYPE_CHECKING:
    import torch

_NOT_COMPARED = {
    "positions": "Positions were not compared: those of {} are not known.",
    "loss": "The loss was not compared: there is only a mask in {}.",
}


@dataclass(frozen=True)
class Change:
    subject: str
    sentence: str


@dataclass(frozen=True, eq=False)
class Comparison:
    a: Batch
    b: Batch
    a_layer: int = 0
    b_layer: int = 0

    @cached_property
    def matching(self) -> Matching:
        return match(self.a.layout, self.b.layout)

    @cached_property
    def masks(self) -> MaskDifference:
        return MaskDifference(self.matching, self.a.mask(self.a_layer), self.b.mask(self.b_layer))

    @cached_property
    def first_pair(self) -> tuple[int, int] | None:
        return pair_from(self.masks) if self.masks.only_a or self.masks.only_b else None

    @cached_property
    def first_difference(self) -> Difference | None:
        return difference_at(self.masks, *self.first_pair) if self.first_pair else None

    @cached_property
    def field_differences(self) -> list[FieldDifference]:
        """Where each field first differs, earliest first. Unlike `changes`, this needs arrays as long as the batch."""
        return sorted(field_differences(self.a, self.b, self.matching), key=lambda difference: difference.index)

    def pair_in_sides(self, query: int, key: int) -> list[tuple[int, int] | None]:
        """A pair of the union's tokens as A's and as B's; None for a side that lacks either token."""
        found = (runs.find(ints([query, key])) for runs in (self.matching.union.in_a, self.matching.union.in_b))
        return [(int(own[0]), int(own[1])) if has.all() else None for own, has in found]

    @cached_property
    def unknown(self) -> dict[str, list[str]]:
        """The sides that say nothing of their positions, and those that say nothing of their loss."""
        sides = {"A": self.a, "B": self.b}.items()
        return {
            "positions": [side for side, batch in sides if batch.position_basis == "assumed"],
            "loss": [side for side, batch in sides if _is_bare_mask(batch)],
        }

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        """Differences in what the model is given. Empty when there are none."""
        found = {
            "tokens": _tokens(self.matching),
            "order": _order(self.matching),
            "splits": _splits(self.a.layout, self.b.layout),
            "mask": self._mask(),
            "positions": () if self.unknown["positions"] else position_changes(self.matching),
            "loss": () if self.unknown["loss"] else loss_changes(self.matching),
            "ids": id_changes(self.matching),
            "runtime": _runtime(self.a, self.b),
        }
        changes = tuple(Change(subject, sentence) for subject, sentences in found.items() for sentence in sentences)
        return changes or tuple(Change("outputs", sentence) for sentence in _other_outputs(self.a, self.b))

    @cached_property
    def settings(self) -> dict[str, tuple[Any, Any]]:
        """Settings outside `samples` that differ, whether or not they have an effect."""
        a, b = _settings(self.a), _settings(self.b)
        return {key: (a[key], b[key]) for key in a if key in b and a[key] != b[key]}

    def sentences(self) -> list[str]:
        listed = [f"{key.rpartition('.')[2]} {_spelt(a)} → {_spelt(b)}" for key, (a, b) in self.settings.items()]
        more = f", and {len(listed) - 4} more" if len(listed) > 4 else ""
        settings = [f"Settings: {', '.join(listed[:4])}{more}."] if listed else []
        *compared, last = ["tokens", "order", "masks", *(name for name, sides in self.unknown.items() if not sides)]
        same = f"The two batches have the same {', '.join(compared)} and {last}."
        left_out = [_NOT_COMPARED[name].format(" and ".join(sides)) for name, sides in self.unknown.items() if sides]
        return settings + ([change.sentence for change in self.changes] or [same]) + left_out

    def to_dict(self) -> dict[str, Any]:
        common = self.matching.count
        a, b = self.a.layout.length, self.b.layout.length
        return {
            "differs": bool(self.changes),
            "tokens": {"a": a, "b": b, "both": common, "only_a": a - common, "only_b": b - common},
            "pairs": {"both": self.masks.both, "only_a": self.masks.only_a, "only_b": self.masks.only_b},
            "settings": {key: {"a": a, "b": b} for key, (a, b) in self.settings.items()},
            "changes": [vars(change) for change in self.changes],
        }

    def _mask(self) -> Iterator[str]:
        masks = self.masks
        if masks.only_a or masks.only_b:
            alone = [
                f"{side} allows {only:,} more, {percent(only, mask.count())} of its own"
                if only
                else f"{side} allows no others"
                for side, only, mask in (("A", masks.only_a, masks.a), ("B", masks.only_b, masks.b))
            ]
            yield f"The masks share {pluralize(masks.both, 'pair')}. {alone[0]}; {alone[1]}."
            if self.first_pair:
                yield self._spell_first_pair(*self.first_pair)
        elif self.a_layer == self.b_layer:
            yield from self._other_layers()

    def _spell_first_pair(self, query: int, key: int) -> str:
        in_a, in_b = self.pair_in_sides(query, key)
        side = "A" if in_a and self.masks.a.allows(*in_a) else "B"
        layout = (self.a if side == "A" else self.b).layout
        query, key = (in_a if side == "A" else in_b) or (query, key)
        pair = f"query {query:,} ({describe_token(layout, query)}) and key {key:,} ({describe_token(layout, key)})"
        return f"The first pair that differs is {pair}, which only {side} allows."

    def _other_layers(self) -> Iterator[str]:
        seen = {(self.masks.a, self.masks.b)}
        for layer in range(shared_layers(self.a, self.b)):
            if (pair := (self.a.mask(layer), self.b.mask(layer))) not in seen:
                seen.add(pair)
                other = MaskDifference(self.matching, *pair)
                if other.only_a or other.only_b:
                    yield f"The masks agree on layer {self.a_layer}, but differ on layer {layer}."
                    return


def shared_layers(a: Batch, b: Batch) -> int:
    """A batch that does not say how many layers it has fits any number of them."""
    stated = [batch.num_layers for batch in (a, b) if batch.knows_layers]
    return min(stated, default=1)


def _settings(batch: Batch) -> dict[str, Any]:
    if batch.config is None:
        return {}
    sections = batch.config.spec.model_dump(include={"options", "special_tokens", "attention", "model"})
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


def _spelt(value: Any) -> str:
    if isinstance(value, Mapping | list):
        return "(a list)"
    return "null" if value is None else f"{value:g}" if isinstance(value, float) else str(value).lower()


def _tokens(matching: Matching) -> Iterator[str]:
    a, b = matching.a.length, matching.b.length
    if a != b:
        yield f"B has {pluralize(b, 'token')}, {abs(b - a):,} {'more' if b > a else 'fewer'} than A."
    for name, layout, pieces in (("A", matching.a, matching.a_pieces), ("B", matching.b, matching.b_pieces)):
        counts: dict[str, int] = {}
        alone = ~pieces.matched
        for kind, count in enumerate(np.bincount(layout.segments.kind[pieces.segment[alone]], pieces.length[alone])):
            if count:
                label = layout.kinds[kind].label
                counts[label] = counts.get(label, 0) + int(count)
        if counts:
            listed = [pluralize(count, _token_of(label)) for label, count in counts.items()]
            yield f"Only {name} has {', '.join(listed[:5])}{', and more' if len(listed) > 5 else ''}."


def _token_of(label: str) -> str:
    return label.removesuffix("s") if label.endswith(("token", "tokens")) else f"{label} token"


def _order(matching: Matching) -> Iterator[str]:
    if matching.reordered:
        runs = matching.runs
        run = int(np.flatnonzero(np.diff(runs.b) < 0)[0])
        first, second = (
            f"{describe_token(matching.a, a)} (index {a:,} in {'both' if a == b else f'A, {b:,} in B'})"
            for a, b in zip(runs.a[run : run + 2].tolist(), runs.b[run : run + 2].tolist(), strict=True)
        )
        yield f"The tokens are in another order: {first} comes before {second} in A, and after it in B."


def _splits(a: Layout, b: Layout) -> Iterator[str]:
    if not np.array_equal(a.splits.mode, b.splits.mode):
        yield f"The splits differ in number or mode: A has {len(a.splits):,} and B has {len(b.splits):,}."
    elif a.length == b.length and not np.array_equal(a.splits.length, b.splits.length):
        yield "The splits have other lengths."
    if not np.array_equal(a.row_lens, b.row_lens) and max(len(a.row_lens), len(b.row_lens)) > 1:
        shapes = [f"{pluralize(len(side.row_lens), 'row')} of {side.row_lens.max():,}" for side in (a, b)]
        yield f"A is {shapes[0]}, and B is {shapes[1]}."


def _runtime(a: Batch, b: Batch) -> Iterator[str]:
    zeroed = [int(np.subtract(*batch.zeroed[::-1]).sum()) for batch in (a, b)]
    if zeroed[0] != zeroed[1]:
        yield f"Null-action keys whose values are zeroed: {zeroed[0]:,} in A, {zeroed[1]:,} in B."


def _other_outputs(a: Batch, b: Batch) -> Iterator[str]:
    """Some systems have outputs that no layout holds, such as flat 2D ids or audio codes."""
    if a.verified_digest() != b.verified_digest():
        yield "The parts that were laid out agree, but the files differ elsewhere."
    elif (ours := a.side_outputs()) and (theirs := b.side_outputs()):
        # Another source may well have other outputs, so then only those that both have count.
        names = [
            name
            for name in (ours | theirs if a.system == b.system else sorted(ours.keys() & theirs.keys()))
            if name not in ours or name not in theirs or not _equal(ours[name], theirs[name])
        ]
        if names:
            yield f"The layouts agree, but these outputs differ: {', '.join(names)}."


def _equal(a: "torch.Tensor", b: "torch.Tensor") -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and bool(a.cpu().isclose(b.cpu(), 0, 0, equal_nan=True).all())


def _is_bare_mask(batch: Batch) -> bool:
    inputs = batch.part(DumpInputs)
    return inputs is not None and inputs.roles.keys() == {"attention_mask"}
