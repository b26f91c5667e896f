"""A plan: every sample's pack, and what follows from that."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.analysis.cost import attention_flops, kv_bytes, linear_flops
from seqviz.analysis.planning.dataset import Dataset
from seqviz.analysis.planning.export import assignment_table, pack_batch
from seqviz.analysis.planning.pieces import Pieces
from seqviz.analysis.planning.settings import Settings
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
    """Pack p is trained on by rank p % ranks at step p // ranks."""

    dataset: Dataset
    settings: Settings
    budget: int
    pieces: Pieces  # those that were placed
    pack: Ints  # of each piece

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
        """Those in which every rank has a pack."""
        return self.packs // self.ranks

    @cached_property
    def pack_tokens(self) -> Ints:
        return ints(np.bincount(self.pack, self.pieces.length))

    @cached_property
    def pack_padding(self) -> Ints:
        if self.settings.strategy != "padded" or not self.packs:
            return np.zeros(self.packs, dtype=np.int64)
        longest = np.zeros(self.packs, dtype=np.int64)
        np.maximum.at(longest, self.pack, self.pieces.length)
        return longest * np.bincount(self.pack) - self.pack_tokens

    @cached_property
    def pack_flops(self) -> Floats:
        return self._attention_flops + self._linear_flops

    @property
    def step_flops(self) -> Floats:
        """[steps, ranks]."""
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
        whole, mixes = mixes.sum(axis=0) / mixes.sum(), mixes[: self.steps]
        return float(np.abs(mixes / mixes.sum(axis=1, keepdims=True) - whole).sum() / 2 / self.steps)

    def to_dict(self) -> dict[str, Any]:
        """The figures that `seqviz plan --json` prints."""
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
            **self._losses(),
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
        """A row for each piece of a sample, and one without a pack for each sample that is dropped."""
        return assignment_table(self.dataset, self.pieces, self.pack, self.ranks)

    def batch(self, pack: int) -> Batch:
        """One pack, as `seqviz.pack` would give it."""
        if not hasattr(pack, "__index__") or not 0 <= pack < self.packs:
            raise SeqvizError(f"There is no pack {pack!r}. This plan has {self.packs:,}, numbered from 0.")
        name = f"Pack {pack:,} of {self.dataset.name} ({self.settings.strategy})"
        return pack_batch(
            name, self.dataset, self.pieces[self.pack == pack], self.budget, self.settings.strategy == "padded"
        )

    @cached_property
    def _attention_flops(self) -> Floats:
        pairs: Any = np.bincount(self.pack, self.pieces.priced(self.dataset, lambda prices: prices.pairs))
        return self.dataset.model.num_layers * attention_flops(pairs, self.dataset.model)

    @cached_property
    def _linear_flops(self) -> Floats:
        tokens = (self.pack_tokens + self.pack_padding).astype(np.float64)
        return self.dataset.model.num_layers * linear_flops(tokens, self.dataset.model)

    def _losses(self) -> dict[str, int]:
        cut = self.pieces[self.pieces.cut(self.dataset)]
        starts = run_starts(cut.sample)
        is_split = np.diff(starts, append=len(cut)) > 1
        whole = self.dataset.lengths[cut.sample[starts]]
        truncated_tokens = int((whole - cut.length[starts])[~is_split].sum())
        return {
            "dropped": len(self.dataset) - (len(self.pieces) - len(cut) + len(starts)),
            "dropped_tokens": self.dataset.tokens - int(self.pack_tokens.sum()) - truncated_tokens,
            "truncated": int((~is_split).sum()),
            "truncated_tokens": truncated_tokens,
            "split": int(is_split.sum()),
            "split_tokens": int(whole[is_split].sum()),
        }


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
