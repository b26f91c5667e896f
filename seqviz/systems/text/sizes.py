"""The size, padding and leaks of a batch in one mode, worked out from the samples' lengths alone."""

from dataclasses import dataclass

from seqviz.core import limits
from seqviz.core.run_lengths import Ints
from seqviz.systems.text.schema import Options


@dataclass(frozen=True)
class Sizes:
    rows: int
    width: int
    tokens: int  # without padding
    leaked_pairs: int  # allowed pairs whose query and key lie in different samples

    @classmethod
    def of(cls, lengths: Ints, options: Options) -> "Sizes":
        tokens = int(lengths.sum())
        if options.padded:
            rows, longest_row = len(lengths), int(lengths.max())
        else:
            rows, longest_row = 1, tokens
        width = -(-longest_row // options.round_to) * options.round_to  # rounded up
        leaked_pairs = 0
        if options.mode == "concatenated":
            # Of all the pairs that span two samples, a causal mask allows the half that looks back.
            leaked_pairs = (tokens**2 - int((lengths**2).sum())) // 2
        return cls(rows, width, tokens, leaked_pairs)

    @property
    def slots(self) -> int:
        return self.rows * self.width

    @property
    def wasted(self) -> int:
        """The number of slots that hold padding."""
        return self.slots - self.tokens


def checked_sizes(lengths: Ints, options: Options) -> Sizes:
    """Work out the sizes, and refuse a batch that would pass the limit on tokens once it is padded."""
    sizes = Sizes.of(lengths, options)
    remedy = "Use fewer or shorter samples, a smaller round_to, or the mode padding_free."
    limits.require_within(sizes.slots, limits.TOKENS, "slots, padding included,", remedy)
    return sizes
