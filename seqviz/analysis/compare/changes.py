"""`Comparison`: what differs between two batches, as data and as sentences."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.analysis.compare.differences import DifferingKeys, difference_at, pair_from
from seqviz.analysis.compare.fields import FieldDifference, field_differences
from seqviz.analysis.compare.masks import MaskDifference
from seqviz.analysis.compare.matching import Matching, match
from seqviz.analysis.compare.values import id_changes, loss_changes, position_changes
from seqviz.core.batch import Batch
from seqviz.core.layout import Layout
from seqviz.core.layout.naming import describe_token, percent, pluralize
from seqviz.core.masks import Mask
from seqviz.core.run_lengths import ints
from seqviz.formats.dumps.keys import DumpInputs

if TYPE_CHECKING:
    import torch

_NOT_COMPARED = {
    "positions": "Positions were not compared: those of {} are not known.",
    "loss": "The loss was not compared: that of {} is not known.",
}
_MOST_SETTINGS_LISTED = 4
_MOST_KINDS_LISTED = 5
_LONGEST_QUOTE = 40
_IDS_NOT_COMPARED = "The token ids were not compared: without a tokenizer, they are made up."


@dataclass(frozen=True)
class Change:
    """One difference between two batches, in words."""

    subject: str  # such as "tokens", "mask" or "loss"
    sentence: str


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two batches, and the layer of each whose masks are compared. Every result is computed when it is first read."""

    a: Batch
    b: Batch
    a_layer: int = 0
    b_layer: int = 0

    @property
    def _has_recording(self) -> bool:
        """A recording shows what attention did, but not the splits, roles or dtypes by which the model was told."""
        return self.a.traits.streams or self.b.traits.streams

    @cached_property
    def matching(self) -> Matching:
        return match(self.a.layout, self.b.layout, roles_are_known=not self._has_recording)

    @cached_property
    def masks(self) -> MaskDifference:
        return MaskDifference(self.matching, self.a.mask(self.a_layer), self.b.mask(self.b_layer))

    @cached_property
    def first_pair(self) -> tuple[int, int] | None:
        """The first (query, key) that only one mask allows, on the axis of `matching.union`."""
        return pair_from(self.masks) if self.masks.only_a or self.masks.only_b else None

    @cached_property
    def first_difference(self) -> DifferingKeys | None:
        return difference_at(self.masks, *self.first_pair) if self.first_pair else None

    @cached_property
    def field_differences(self) -> list[FieldDifference]:
        """Where each field first differs, earliest first. Unlike `changes`, this needs arrays as long as the batch."""
        return sorted(field_differences(self.a, self.b, self.matching), key=lambda difference: difference.index)

    def pair_in_sides(self, query: int, key: int) -> list[tuple[int, int] | None]:
        """Translate a pair on the union's axis to A's indexes and to B's. A side that lacks either token gets None."""
        pairs: list[tuple[int, int] | None] = []
        for runs in (self.matching.union.in_a, self.matching.union.in_b):
            indexes, exists = runs.find(ints([query, key]))
            pairs.append((int(indexes[0]), int(indexes[1])) if exists.all() else None)
        return pairs

    @cached_property
    def unknown(self) -> dict[str, list[str]]:
        """For "positions" and for "loss", the sides that do not state it. It is then not compared."""
        sides = {"A": self.a, "B": self.b}.items()
        return {
            "positions": [side for side, batch in sides if batch.position_basis == "assumed"],
            "loss": [side for side, batch in sides if _is_bare_mask(batch) or not batch.layout.loss_is_known],
        }

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        """The differences in what the model is given. It is empty when there are none."""
        sentences_by_subject = {
            "tokens": _token_changes(self.matching),
            "order": _order_changes(self.matching),
            "splits": () if self._has_recording else _split_changes(self.a.layout, self.b.layout),
            "mask": self._mask_changes(),
            "positions": () if self.unknown["positions"] else position_changes(self.matching, not self._has_recording),
            "loss": () if self.unknown["loss"] else loss_changes(self.matching),
            "ids": list(id_changes(self.matching)) or _caption_changes(self.a, self.b),
            "runtime": _zeroed_key_changes(self.a, self.b),
        }
        changes = []
        for subject, sentences in sentences_by_subject.items():
            changes += [Change(subject, sentence) for sentence in sentences]
        if not changes:
            changes = [Change("outputs", sentence) for sentence in _other_output_changes(self.a, self.b)]
        return tuple(changes)

    @cached_property
    def settings(self) -> dict[str, tuple[Any, Any]]:
        """A's and B's value of each config setting outside `samples` that differs, even if it has no effect."""
        a, b = _flat_settings(self.a), _flat_settings(self.b)
        return {key: (a[key], b[key]) for key in a if key in b and a[key] != b[key]}

    def sentences(self) -> list[str]:
        """Describe the settings that differ, then the changes, then what could not be compared."""
        sentences = []
        if self.settings:
            sentences.append(_describe_settings(self.settings))
        if self.changes:
            sentences += [change.sentence for change in self.changes]
        else:
            knows_ids = _can_vouch_for_ids(self.a, self.b)
            compared = ["tokens" if knows_ids else "number of tokens", "order", "masks"]
            compared += [subject for subject, sides in self.unknown.items() if not sides]
            sentences.append(f"The two batches have the same {', '.join(compared[:-1])} and {compared[-1]}.")
            if not knows_ids:
                sentences.append(_IDS_NOT_COMPARED)
        for subject, sides in self.unknown.items():
            if sides:
                sentences.append(_NOT_COMPARED[subject].format(" and ".join(sides)))
        return sentences

    def to_dict(self) -> dict[str, Any]:
        """Return what `seqviz diff --json` prints."""
        common = self.matching.count
        a, b = self.a.layout.length, self.b.layout.length
        return {
            "differs": bool(self.changes),
            "tokens": {"a": a, "b": b, "both": common, "only_a": a - common, "only_b": b - common},
            "pairs": {"both": self.masks.both, "only_a": self.masks.only_a, "only_b": self.masks.only_b},
            "settings": {key: {"a": a, "b": b} for key, (a, b) in self.settings.items()},
            "changes": [vars(change) for change in self.changes],
        }

    def _mask_changes(self) -> Iterator[str]:
        masks = self.masks
        if masks.only_a or masks.only_b:
            of_a = _describe_extra_pairs("A", masks.only_a, masks.a)
            of_b = _describe_extra_pairs("B", masks.only_b, masks.b)
            yield f"The masks share {pluralize(masks.both, 'pair')}. {of_a}; {of_b}."
            if self.first_pair:
                yield self._describe_first_pair(*self.first_pair)
        elif self.a_layer == self.b_layer:
            layer = self._first_layer_that_differs()
            if layer is not None:
                yield f"The masks agree on layer {self.a_layer}, but differ on layer {layer}."

    def _describe_first_pair(self, query: int, key: int) -> str:
        """Name a pair of the union's axis by its indexes on the side that allows it."""
        in_a, in_b = self.pair_in_sides(query, key)
        if in_a and self.masks.a.allows(*in_a):
            side, layout = "A", self.a.layout
            query, key = in_a
        else:
            side, layout = "B", self.b.layout
            query, key = in_b or (query, key)
        pair = f"query {query:,} ({describe_token(layout, query)}) and key {key:,} ({describe_token(layout, key)})"
        return f"The first pair that differs is {pair}, which only {side} allows."

    def _first_layer_that_differs(self) -> int | None:
        """Search the other layers. Most layers share their masks, so each pair of masks is compared once."""
        compared = {(self.masks.a, self.masks.b)}
        for layer in range(shared_layers(self.a, self.b)):
            masks = (self.a.mask(layer), self.b.mask(layer))
            if masks in compared:
                continue
            compared.add(masks)
            difference = MaskDifference(self.matching, *masks)
            if difference.only_a or difference.only_b:
                return layer
        return None


def shared_layers(a: Batch, b: Batch) -> int:
    """Count the layers that both batches have. A batch that does not state its layers fits any number of them."""
    stated = [batch.num_layers for batch in (a, b) if batch.knows_layers]
    return min(stated, default=1)


def _describe_extra_pairs(side: str, extra_pairs: int, mask: Mask) -> str:
    if not extra_pairs:
        return f"{side} allows no others"
    return f"{side} allows {extra_pairs:,} more, {percent(extra_pairs, mask.count())} of its own"


def _flat_settings(batch: Batch) -> dict[str, Any]:
    """Return the config's settings under dotted keys, such as `attention.sliding_window`."""
    if batch.config is None:
        return {}
    sections = batch.config.spec.model_dump(include={"options", "special_tokens", "attention", "model"})
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


def _describe_settings(settings: Mapping[str, tuple[Any, Any]]) -> str:
    listed = []
    for key, (in_a, in_b) in settings.items():
        name = key.rpartition(".")[2]
        listed.append(f"{name} {_format_setting(in_a)} → {_format_setting(in_b)}")
    if len(listed) > _MOST_SETTINGS_LISTED:
        listed[_MOST_SETTINGS_LISTED:] = [f"and {len(listed) - _MOST_SETTINGS_LISTED} more"]
    return f"Settings: {', '.join(listed)}."


def _format_setting(value: Any) -> str:
    """Write a value as a YAML config would."""
    if isinstance(value, Mapping | list):
        return "(a list)"
    if value is None:
        return "null"
    if isinstance(value, float):
        return f"{value:g}"
    return str(value).lower()


def _token_changes(matching: Matching) -> Iterator[str]:
    """Describe a difference in length, and the tokens that only one side has."""
    growth = matching.b.length - matching.a.length
    if growth:
        direction = "more" if growth > 0 else "fewer"
        yield f"B has {pluralize(matching.b.length, 'token')}, {abs(growth):,} {direction} than A."
    for side, layout, pieces in (("A", matching.a, matching.a_pieces), ("B", matching.b, matching.b_pieces)):
        unmatched = ~pieces.matched
        tokens_by_kind = np.bincount(layout.segments.kind[pieces.segment[unmatched]], pieces.length[unmatched])
        tokens_by_label: Counter[str] = Counter()
        for kind, count in enumerate(tokens_by_kind):
            if count:
                tokens_by_label[layout.kinds[kind].label] += int(count)
        listed = [pluralize(count, _token_noun(label)) for label, count in tokens_by_label.items()]
        if len(listed) > _MOST_KINDS_LISTED:
            listed[_MOST_KINDS_LISTED:] = ["and more"]
        if listed:
            yield f"Only {side} has {', '.join(listed)}."


def _caption_changes(a: Batch, b: Batch) -> Iterator[str]:
    """Name the first caption that differs. Without a tokenizer, two captions of one length get the same ids."""
    if not (a.config and b.config and (a.estimated or b.estimated)):
        return
    for in_a, in_b in zip(a.config.spec.texts(), b.config.spec.texts(), strict=False):
        if in_a.caption and in_b.caption and in_a.caption != in_b.caption:
            pairs = enumerate(zip_longest(in_a.caption, in_b.caption))
            first = next(index for index, (of_a, of_b) in pairs if of_a != of_b)
            yield f"A caption differs: A has {_quote(in_a.caption, first)}, and B has {_quote(in_b.caption, first)}."
            return


def _quote(text: str, around: int) -> str:
    """Quote a text or, if it is long, the part of it around this character."""
    start = max(0, around - _LONGEST_QUOTE // 2)
    stop = start + _LONGEST_QUOTE
    return f"“{'…' if start else ''}{text[start:stop]}{'…' if stop < len(text) else ''}”"


def _can_vouch_for_ids(a: Batch, b: Batch) -> bool:
    """Whether equal ids mean equal tokens. Where they are made up, that holds only if the samples are written alike."""
    if not (a.estimated or b.estimated):
        return True
    return bool(a.config and b.config and a.config.data.get("samples") == b.config.data.get("samples"))


def _token_noun(label: str) -> str:
    """Name one token of a kind: "video" gives "video token", and "special tokens" gives "special token"."""
    if label.endswith(("token", "tokens")):
        return label.removesuffix("s")
    return f"{label} token"


def _order_changes(matching: Matching) -> Iterator[str]:
    """Name the first two runs of tokens that B has the other way round."""
    if not matching.reordered:
        return
    runs = matching.runs

    def describe(run: int) -> str:
        in_a, in_b = int(runs.a[run]), int(runs.b[run])
        indexes = f"{in_a:,} in both" if in_a == in_b else f"{in_a:,} in A, {in_b:,} in B"
        return f"{describe_token(matching.a, in_a)} (index {indexes})"

    run = int(np.flatnonzero(np.diff(runs.b) < 0)[0])
    first, second = describe(run), describe(run + 1)
    yield f"The tokens are in another order: {first} comes before {second} in A, and after it in B."


def _split_changes(a: Layout, b: Layout) -> Iterator[str]:
    """Describe differences in the attention splits, and in the rows of a padded batch."""
    if not np.array_equal(a.splits.mode, b.splits.mode):
        yield f"The splits differ in number or mode: A has {len(a.splits):,} and B has {len(b.splits):,}."
    elif a.length == b.length and not np.array_equal(a.splits.length, b.splits.length):
        yield "The splits have other lengths."
    if not np.array_equal(a.row_lens, b.row_lens) and max(len(a.row_lens), len(b.row_lens)) > 1:
        a_shape, b_shape = (f"{pluralize(len(side.row_lens), 'row')} of {side.row_lens.max():,}" for side in (a, b))
        yield f"A is {a_shape}, and B is {b_shape}."


def _zeroed_key_changes(a: Batch, b: Batch) -> Iterator[str]:
    in_a, in_b = (int((stops - starts).sum()) for starts, stops in (a.zeroed, b.zeroed))
    if in_a != in_b:
        yield f"Null-action keys whose values are zeroed: {in_a:,} in A, {in_b:,} in B."


def _other_output_changes(a: Batch, b: Batch) -> Iterator[str]:
    """Compare the outputs that no layout holds, such as flat 2D position ids or audio codes."""
    if a.verified_digest() != b.verified_digest():
        yield "The parts that were laid out agree, but the files differ elsewhere."
        return
    a_outputs = a.side_outputs()
    b_outputs = b.side_outputs() if a_outputs else {}
    if not b_outputs:
        return
    # Two systems may well have different outputs, so then only those that both have are compared.
    shared = a_outputs.keys() & b_outputs.keys()
    names = list(a_outputs | b_outputs) if a.system == b.system else sorted(shared)
    differing = [name for name in names if name not in shared or not _tensors_equal(a_outputs[name], b_outputs[name])]
    if differing:
        yield f"The layouts agree, but these outputs differ: {', '.join(differing)}."


def _tensors_equal(a: "torch.Tensor", b: "torch.Tensor") -> bool:
    """Compare exactly, except that NaN equals NaN."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    return bool(a.cpu().isclose(b.cpu(), rtol=0, atol=0, equal_nan=True).all())


def _is_bare_mask(batch: Batch) -> bool:
    """Whether the batch is a dump that holds an attention mask and nothing else."""
    inputs = batch.part(DumpInputs)
    return inputs is not None and inputs.roles.keys() == {"attention_mask"}
