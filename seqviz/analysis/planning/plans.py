"""`Plan`: the pack of every sample, and the fill, cost and balance that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.analysis.cost import attention_flops, kv_bytes, linear_flops
from seqviz.analysis.planning.dataset import Dataset
from seqviz.analysis.planning.export import assignment_table, pack_batch
from seqviz.analysis.planning.pieces import Pieces
from seqviz.analysis.planning.settings import PlanSettings
from seqviz.analysis.planning.strategies.balanced import class_tokens
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.summary import LossShare
from seqviz.core.run_lengths import Floats, Ints, ints, run_starts

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """The packs that `seqviz.plan` chose for a dataset. Rank `p % ranks` trains on pack `p` at step `p // ranks`.

    Attributes:
        dataset: The samples that were planned.
        settings: The strategy and its options.
        budget: The most tokens in a pack.
        pieces: The runs of tokens that were placed. A piece is a whole sample, unless that was truncated or split.
        pack: The pack of each piece.
        packs: The number of packs.
        steps: The number of steps in which every rank has a pack.
        fill: The share of the packs' budget that holds real tokens.
        idle: The share of the ranks' time that is spent waiting for the slowest of them.

    Example:
        >>> import seqviz
        >>> plan = seqviz.plan([9, 7, 8, 4], budget=16)
        >>> plan.packs, plan.fill
        (2, 0.875)
    """

    dataset: Dataset
    settings: PlanSettings
    budget: int
    pieces: Pieces
    pack: Ints

    def __repr__(self) -> str:
        size = f"{pluralize(self.packs, 'pack')} of {self.budget:,} tokens"
        return f"<Plan {self.settings.strategy}: {size}, {self.fill:.1%} full>"

    @cached_property
    def packs(self) -> int:
        return int(self.pack.max(initial=-1)) + 1

    @property
    def ranks(self) -> int:
        return self.settings.ranks or 1

    @property
    def steps(self) -> int:
        """The number of steps in which every rank has a pack."""
        return self.packs // self.ranks

    @cached_property
    def pack_tokens(self) -> Ints:
        """The real tokens in each pack."""
        return ints(np.bincount(self.pack, self.pieces.length))

    @cached_property
    def pack_padding(self) -> Ints:
        """The padding tokens in each pack. Only the strategy "padded" has any."""
        if self.settings.strategy != "padded" or not self.packs:
            return np.zeros(self.packs, dtype=np.int64)
        longest = np.zeros(self.packs, dtype=np.int64)
        np.maximum.at(longest, self.pack, self.pieces.length)
        return longest * np.bincount(self.pack) - self.pack_tokens

    @cached_property
    def pack_flops(self) -> Floats:
        """The FLOPs of one forward pass over each pack."""
        return self._attention_flops + self._linear_flops

    @property
    def step_flops(self) -> Floats:
        """`pack_flops` as [steps, ranks], without the packs of a last, incomplete step."""
        return self.pack_flops[: self.steps * self.ranks].reshape(self.steps, self.ranks)

    @property
    def fill(self) -> float:
        return _share(self.pack_tokens.sum(), self.packs * self.budget)

    @property
    def idle(self) -> float:
        """The share of the ranks' time that is spent waiting for the slowest of them."""
        slowest = self.step_flops.max(axis=1, keepdims=True)
        return _share((slowest - self.step_flops).sum(), self.ranks * slowest.sum())

    @cached_property
    def mix_distance(self) -> float:
        """The mean share of a step's tokens that would have to change class for its mix to be the dataset's.

        Samples are classed by length, one class to each doubling.
        """
        if not self.steps:
            return 0.0
        mixes = class_tokens(self.pack // self.ranks, self.pieces.length, self.dataset.lengths[self.pieces.sample])
        dataset_mix = mixes.sum(axis=0) / mixes.sum()  # [classes]
        full_steps = mixes[: self.steps]
        step_mixes = full_steps / full_steps.sum(axis=1, keepdims=True)  # [steps, classes]
        return float(np.abs(step_mixes - dataset_mix).sum() / 2 / self.steps)

    def to_dict(self) -> dict[str, Any]:
        """Summarise the plan as `seqviz plan --json` does.

        Returns:
            The counts of samples, tokens and packs, the fill, what was dropped, truncated or split, the FLOPs and
            the KV memory. If `ranks` was given, there are also `steps`, `idle` and `mix_distance`.

        Example:
            >>> import seqviz
            >>> plan = seqviz.plan([9, 7, 8, 4], budget=16)
            >>> summary = plan.to_dict()
            >>> summary["packs"], summary["packed_tokens"], summary["dropped"]
            (2, 28, 0)
        """
        dataset, packed = self.dataset, int(self.pack_tokens.sum())
        largest = int((self.pack_tokens + self.pack_padding).max(initial=0))
        with_loss = int(self.pieces.priced(dataset, lambda prices: prices.loss).sum())
        figures = {
            "version": FORMAT_VERSION,
            "strategy": self.settings.strategy,
            "budget": self.budget,
            "samples": len(dataset),
            "tokens": dataset.tokens,
            "packed_tokens": packed,
            "padding_tokens": int(self.pack_padding.sum()),
            "packs": self.packs,
            "lower_bound": -(-packed // self.budget),
            "fill": self.fill,
            **self._cut_and_dropped(),
            "loss_share": float(LossShare(with_loss, packed)),
            "attention_flops": float(self._attention_flops.sum()),
            "linear_flops": float(self._linear_flops.sum()),
            "flops": float(self.pack_flops.sum()),
            "kv_bytes": dataset.model.num_layers * kv_bytes(largest, dataset.model),
        }
        if self.settings.ranks:
            figures |= {"ranks": self.ranks, "steps": self.steps, "idle": self.idle, "mix_distance": self.mix_distance}
        return figures | {"columns": dict(dataset.columns), "notes": list(dataset.notes)}

    def assignment(self) -> "pa.Table":
        """List where every sample goes, for a data loader to follow.

        Returns:
            A table with a row for each piece of a sample, and the columns `sample`, `start`, `length`, `pack`,
            `step` and `rank`. A dropped sample has one row, in which the last three are null.

        Example:
            >>> import seqviz
            >>> plan = seqviz.plan([9, 7, 8, 4], budget=16)
            >>> plan.assignment()["pack"].to_pylist()
            [0, 0, 1, 1]
        """
        return assignment_table(self.dataset, self.pieces, self.pack, self.ranks)

    def batch(self, pack: int) -> Batch:
        """Build one pack as a batch, to check or draw it.

        Args:
            pack: The pack's number, from 0.

        Returns:
            The batch, as `seqviz.pack` would give it.

        Raises:
            SeqvizError: If the plan has no such pack.

        Example:
            >>> import seqviz
            >>> plan = seqviz.plan([9, 7, 8, 4], budget=16)
            >>> plan.batch(1).layout.length
            12
        """
        if not hasattr(pack, "__index__") or not 0 <= pack < self.packs:
            raise SeqvizError(f"There is no pack {pack!r}. This plan has {self.packs:,}, numbered from 0.")
        name = f"Pack {pack:,} of {self.dataset.name} ({self.settings.strategy})"
        is_padded = self.settings.strategy == "padded"
        return pack_batch(name, self.dataset, self.pieces[self.pack == pack], self.budget, is_padded)

    @cached_property
    def _attention_flops(self) -> Floats:
        pairs: Any = np.bincount(self.pack, self.pieces.priced(self.dataset, lambda prices: prices.pairs))
        return self.dataset.model.num_layers * attention_flops(pairs, self.dataset.model)

    @cached_property
    def _linear_flops(self) -> Floats:
        tokens = (self.pack_tokens + self.pack_padding).astype(np.float64)
        return self.dataset.model.num_layers * linear_flops(tokens, self.dataset.model)

    def _cut_and_dropped(self) -> dict[str, int]:
        """Count the samples that were dropped, truncated or split, and their tokens."""
        cut_pieces = self.pieces[self.pieces.cut(self.dataset)]
        first_pieces = run_starts(cut_pieces.sample)  # one for each sample that was cut
        # A split sample has several pieces, and a truncated one has one.
        is_split = np.diff(first_pieces, append=len(cut_pieces)) > 1
        full_lengths = self.dataset.lengths[cut_pieces.sample[first_pieces]]
        truncated_tokens = int((full_lengths - cut_pieces.length[first_pieces])[~is_split].sum())
        placed_samples = len(self.pieces) - len(cut_pieces) + len(first_pieces)
        return {
            "dropped": len(self.dataset) - placed_samples,
            "dropped_tokens": self.dataset.tokens - int(self.pack_tokens.sum()) - truncated_tokens,
            "truncated": int((~is_split).sum()),
            "truncated_tokens": truncated_tokens,
            "split": int(is_split.sum()),
            "split_tokens": int(full_lengths[is_split].sum()),
        }


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
