"""Other forms of a batch that must give the same results: one sample alone, or the whole with more padding."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqviz.core.batch import Batch
from seqviz.core.layout.completions import Completions
from seqviz.core.run_lengths import Bools, Ints, ints, offsets, run_starts
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.tracing.documents import Documents

NO_TOKEN = -1
MORE_PADDING = 3  # columns, on each side that has padding

# What a tensor holds, by its role or else its key.
_OFFSETS = re.compile(r"cu_seq")
_LONGEST = re.compile(r"max_(length_[qk]|seqlen)")
_POSITIONS = re.compile(r"position|pos_ids|^pos$")
_SAMPLE_NUMBERS = re.compile(r"seq_idx|attention_mask|(doc|document|sample|seq|sequence|segment)_?(ids?|idx|index)")
_COLUMN_NUMBERS = re.compile(r"(^|_)(idx|index|indexes|indices|pos|positions?|starts?|ends?|offsets?)($|_)")
_IMAGES = re.compile(r"^pixel_|^image_|^video_|^second_per_grid")
# Features that may be as many as the text's tokens by chance.
_OTHER_STREAMS = re.compile(r"pixel|image|video|audio|latent|input_features|caption|context|memory")
# The masks that mark padding with 0, and not targets or conditioning frames.
_PADDING_MASKS = re.compile(r"attention_mask|(text|txt|caption|context|prompt_embeds|hidden_states)_mask")


class CannotCutError(Exception):
    """Nothing says which part of an input belongs to a sample. The message is the input's key."""


@dataclass(frozen=True, eq=False)
class Form:
    """Inputs for the user's function, and which of the batch's tokens they hold."""

    inputs: dict[str, Any]
    tokens: Ints  # [rows, width]: indexes into the batch, or NO_TOKEN for new padding; no columns for other streams
    ids: Ints | None  # [rows, width]
    samples: Ints  # the samples that it holds, in order
    kept: tuple[Bools, ...] = ()  # for each side input that was trimmed, the columns that are left
    stale_offsets: tuple[int, ...] = ()  # the whole batch's cu_seqlens, which a run on this form must not use


class Forms:
    """Makes the forms of one batch.

    Args:
        given: The batch's inputs by name, as the user's function takes them.
        batch: The same as seqviz reads it. If it is a recording of several streams, each row is a sample.

    Attributes:
        tokens: For each sample, the indexes of its tokens without padding.
    """

    def __init__(self, given: Mapping[str, Any], batch: Batch) -> None:
        self.given, self.batch = dict(given), batch
        self.is_text = not batch.traits.streams
        documents = Documents.of(batch)
        real = np.flatnonzero(documents.real)
        real = real[np.argsort(documents.number[real], kind="stable")]
        self.tokens: list[Ints] = np.split(real, run_starts(documents.number[real])[1:]) if len(real) else []
        self.rows = len(batch.layout.row_lens) if self.is_text else len(self.tokens)
        self.width = int(batch.layout.row_lens[0]) if self.is_text else 0
        self.is_packed = self.is_text and len({int(tokens[0]) // self.width for tokens in self.tokens}) < len(self)
        self.is_padded = not documents.real.all()
        self._is_real = documents.real
        dump = batch.part(DumpInputs)
        self._roles = {field.key: role for role, field in dump.roles.items()} if dump else {}

    def __len__(self) -> int:
        return len(self.tokens)

    def whole(self) -> Form:
        tokens = np.arange(self.rows * self.width).reshape(self.rows, self.width)
        return self._form(self.given, tokens, np.arange(len(self)))

    def alone(self, sample: int, copies: int = 1) -> Form:
        """One sample without padding. A loss over pairs needs it in two `copies`, each in a row of its own."""
        inputs = {}
        for key, value in self.given.items():
            cut = self._cut(key, value, sample, copies)
            # A sample without images is given no tensors of images.
            if not (isinstance(cut, Tensor) and _IMAGES.search(key) and not cut.numel()):
                inputs[key] = cut
        tokens = self.tokens[sample] if self.is_text else self.tokens[sample][:0]
        form = self._form(inputs, np.tile(tokens, (copies, 1)), np.full(copies, sample))
        kept = tuple(mask[self._row(sample)] for mask in self._side_masks.values())
        return replace(form, kept=kept, stale_offsets=self._offsets if copies == 1 and len(self) > 1 else ())

    def with_more_padding(self) -> Form | None:
        """The batch with copies of a padded column added at each side that has one. None if that cannot be made."""
        tensors = {key: value for key, value in self.given.items() if isinstance(value, Tensor)}
        if not self.is_text or self.is_packed or any(self._is_square_mask(*item) for item in tensors.items()):
            return None
        is_real = self._is_real.reshape(self.rows, self.width)
        left, right = is_real.argmax(axis=1), is_real[:, ::-1].argmax(axis=1)
        # The pad just before a sample may hold its first target, so it is no pattern for more padding.
        adds_left, adds_right = left.max() > 1, right.max() > 0
        if not adds_left and not adds_right:
            return None
        inputs = dict(self.given)
        for key, tensor in tensors.items():
            if (found := self._columns_of(key, tensor)) is None:
                continue
            axis, columns = found
            by_row = tensor.movedim((axis, axis + 1), (0, 1))
            if len(by_row) != self.rows:
                return None
            size = (self.rows, MORE_PADDING, *by_row.shape[2:])
            parts = [by_row]
            if adds_left and columns.start == 0:
                parts.insert(0, by_row[int(left.argmax()), 0].expand(size))
            if adds_right and columns.stop == self.width:
                parts.append(by_row[int(right.argmax()), -1].expand(size))
            inputs[key] = torch.cat(parts, dim=1).movedim((0, 1), (axis, axis + 1)).contiguous()
        whole, added = self.whole(), ((0, 0), (MORE_PADDING * int(adds_left), MORE_PADDING * int(adds_right)))
        ids = None
        if whole.ids is not None:
            pads = whole.ids[left.argmax(), 0], whole.ids[right.argmax(), -1]
            ids = np.pad(whole.ids, added, constant_values=((0, 0), pads))
        return Form(inputs, np.pad(whole.tokens, added, constant_values=NO_TOKEN), ids, whole.samples)

    def _form(self, inputs: dict[str, Any], tokens: Ints, samples: Ints) -> Form:
        ids = self.batch.view.ids
        return Form(inputs, tokens, None if ids is None else ids[tokens].astype(np.int64), samples)

    def _row(self, sample: int) -> int:
        return int(self.tokens[sample][0]) // self.width if self.is_text else sample

    def _cut(self, key: str, value: Any, sample: int, copies: int) -> Any:
        if _LONGEST.search(key) and isinstance(value, int | Tensor):
            return value * 0 + len(self.tokens[sample])
        if isinstance(value, Tensor):
            return self._cut_tensor(key, value, sample, copies) if value.ndim else value
        if isinstance(value, Mapping):
            return {name: self._cut(f"{key}.{name}", inner, sample, copies) for name, inner in value.items()}
        if isinstance(value, list) and _OFFSETS.search(key):
            return [0, len(self.tokens[sample])]
        if isinstance(value, list) and len(value) == len(self):
            return [value[sample]] * copies
        if value is None or isinstance(value, int | float | str) or (not self.is_packed and type(value) is tuple):
            return value
        raise CannotCutError(key)

    def _cut_tensor(self, key: str, tensor: Tensor, sample: int, copies: int) -> Tensor:
        name, row, tokens = self._roles.get(key, key), self._row(sample), self.tokens[sample]
        columns = tokens - row * self.width
        if _OFFSETS.search(name) and self.is_text:
            edges = torch.arange(copies + 1).to(tensor) * len(tokens)
            return edges if tensor.ndim == 1 else edges[None]
        if self._is_square_mask(key, tensor):
            return tensor[[min(row, len(tensor) - 1)] * copies][..., columns, :][..., columns]
        if _IMAGES.search(key) and (items := self._items(key, tensor, sample)) is not None:
            return tensor[np.tile(items, copies)]
        if (found := self._columns_of(key, tensor)) is not None:
            axis, covered = found
            kept = columns[(columns >= covered.start) & (columns < covered.stop)] - covered.start
            by_row = tensor.movedim((axis, axis + 1), (0, 1))
            cut = by_row[min(row, len(by_row) - 1)][kept]
            if len(covered) == self.width and len(by_row) == self.rows:
                cut = self._as_first_sample(name, by_row.flatten(0, 1), cut)
            return torch.stack([cut] * copies).movedim((0, 1), (axis, axis + 1)).contiguous()
        if self.is_text and len(tensor) == self.rows * self.width:
            return self._as_first_sample(name, tensor, tensor[tokens])
        if len(tensor) == len(self) or (len(tensor) == self.rows and not self.is_packed):
            cut = tensor[[sample if len(tensor) == len(self) else row] * copies]
            if self.is_text and _COLUMN_NUMBERS.search(key) and not cut.is_floating_point() and columns[0]:
                if not ((cut >= int(columns[0])) & (cut <= int(columns[-1]) + 1)).all():
                    raise CannotCutError(key)
                return cut - int(columns[0])
            return cut[:, np.flatnonzero(self._side_masks[key][row])] if key in self._side_masks else cut
        if self.is_packed:
            if tensor.shape[:2] == (1, len(self)) and not _COLUMN_NUMBERS.search(key):
                return tensor[:, [sample]]
            raise CannotCutError(key)
        if 2 * len(tensor) == self.rows and self.batch.part(Completions) is not None:
            return tensor[[row % len(tensor)]]  # a value for each pair
        return tensor

    def _is_square_mask(self, key: str, tensor: Tensor) -> bool:
        return "mask" in key and tensor.ndim > 2 and tensor.shape[-2:] == (self.width, self.width)

    def _columns_of(self, key: str, tensor: Tensor) -> tuple[int, range] | None:
        """For a tensor with a value for each token: the axis of its rows, and the batch's columns that it covers."""
        is_decoders = self.batch.model_config.is_encoder_decoder and (key == "labels" or key.startswith("decoder_"))
        if not self.is_text or tensor.ndim < 2 or is_decoders or key.startswith("encoder_"):
            return None
        if tensor.ndim > 2 and _OTHER_STREAMS.search(key):
            return None
        is_positions = bool(_POSITIONS.search(self._roles.get(key, key)))
        if is_positions and tensor.shape[1:] == (self.rows, self.width):
            return 1, range(self.width)
        if tensor.shape[:2] == (self.rows, self.width) or (is_positions and tensor.shape == (1, self.width)):
            return 0, range(self.width)
        completions, covered = self.batch.part(Completions), tensor.shape[1]
        if completions and completions.generated and len(tensor) == self.rows and covered < self.width:
            if key.startswith("prompt"):
                return 0, range(covered)
            if covered > 1 or "advantage" not in key:
                return 0, range(self.width - covered, self.width)
        return None

    def _as_first_sample(self, name: str, of_all_tokens: Tensor, cut: Tensor) -> Tensor:
        """Let positions start, and number the sample, as if no other sample or padding came before it."""
        if cut.dtype == torch.bool:
            return cut
        at_starts = of_all_tokens[[int(tokens[0]) for tokens in self.tokens]]
        if _POSITIONS.search(name):
            return cut - cut[0] + at_starts.amin(dim=0)
        if _SAMPLE_NUMBERS.search(name) and self.is_packed and (cut == cut[0]).all():
            return cut - cut[0] + at_starts[0]
        return cut

    def _items(self, key: str, tensor: Tensor, sample: int) -> Ints | None:
        """Which entries of a tensor of images, or of their patches, belong to the sample. None if that is unknown."""
        word = "video" if "video" in key or key.startswith("second_") else "image"
        grids = self.given.get(f"{word}_grid_thw")
        for medium in self.batch.view.media if self.is_text else ():
            if ("video" in f"{medium.key} {medium.kind.label}".lower()) != (word == "video"):
                continue
            is_own: Bools = np.isin(medium.indexes[offsets(medium.sizes)[:-1]], self.tokens[sample])
            if len(tensor) == len(is_own):
                return np.flatnonzero(is_own)
            if isinstance(grids, Tensor) and len(grids) == len(is_own) and int(grids.prod(1).sum()) == len(tensor):
                return np.flatnonzero(np.repeat(is_own, grids.prod(1).tolist()))
        return None

    @cached_property
    def _offsets(self) -> tuple[int, ...]:
        return tuple(offsets([len(tokens) for tokens in self.tokens]).tolist())

    @cached_property
    def _side_masks(self) -> dict[str, Bools]:
        """By key, which columns of each side input are real. A mask counts only if it is known what it is a mask of."""
        sides = {
            key: value
            for key, value in self.given.items()
            if isinstance(value, Tensor)
            and value.ndim in (2, 3)
            and len(value) == self.rows
            and self._columns_of(key, value) is None
        }
        masks: dict[str, Bools] = {}
        for key, mask in sides.items():
            if self.is_packed or mask.ndim != 2 or not _PADDING_MASKS.search(key):
                continue
            fitting = [name for name, side in sides.items() if side.shape[1] == mask.shape[1] and "mask" not in name]
            owners = [name for name in fitting if _stream_of(name) == _stream_of(key)]
            is_real = (mask == 0 if (mask < 0).any() else mask != 0).cpu().numpy()  # an additive mask allows with 0
            if (owners or len(fitting) == 1) and is_real.any(axis=1).all():
                masks |= dict.fromkeys((key, *(owners or fitting)), is_real)
        return masks

    def target_counts(self) -> Ints:
        """For each sample, the number of its targets. They may be a decoder's."""
        labels = self.given.get("labels")
        if self.batch.model_config.is_encoder_decoder and isinstance(labels, Tensor) and len(labels) == len(self):
            return ints((labels.reshape(len(self), -1) >= 0).sum(1).tolist())
        return ints([self.batch.view.loss_mask[tokens[:-1]].sum() for tokens in self.tokens])


def _stream_of(key: str) -> str:
    """The word that an input shares with its mask: "encoder" for `encoder_hidden_states` and its attention mask."""
    if key in ("input_ids", "inputs_embeds", "attention_mask", "position_ids", "token_type_ids"):
        return ""
    return "decoder" if key == "labels" else key.partition("_")[0]
