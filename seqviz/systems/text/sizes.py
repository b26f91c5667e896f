"""What a mode costs, from the samples' lengths alone."""

from dataclasses import dataclass

from seqviz.core import limits
from seqviz.core.run_lengths import Ints
from seqviz.systems.text.schema import Options


@dataclass(frozen=True)
class Sizes:
    rows: int
    width: int
    tokens: int
    leaked_pairs: int  # allowed pairs whose query and key lie in different samples

    @classmethod
    def of(cls, lengths: Ints, options: Options) -> "Sizes":
        tokens = int(lengths.sum())
        rows, longest = (len(lengths), int(lengths.max())) if options.padded else (1, tokens)
        leaked = (tokens**2 - int((lengths**2).sum())) // 2 if options.mode == "concatenated" else 0
        return cls(rows, -(-longest // options.round_to) * options.round_to, tokens, leaked)

    @property
    def slots(self) -> int:
        return self.rows * self.width

    @property
    def wasted(self) -> int:
        return self.slots - self.tokens


def checked_sizes(lengths: Ints, options: Options) -> Sizes:
    sizes = Sizes.of(lengths, options)
    remedy = "Use fewer or shorter samples, a smaller round_to, or the mode padding_free."
    limits.require_within(sizes.slots, limits.TOKENS, "slots, padding included,", remedy)
    return sizes
