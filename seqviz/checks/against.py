"""A dump beside the config that should give it: the user's packer against ours, token for token."""

from dataclasses import dataclass

from seqviz.analysis.compare.changes import Comparison
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.layout.naming import describe_token
from seqviz.core.run_lengths import find_run, ints
from seqviz.formats.dumps import bounds

RULE = "differs-from-config"


@dataclass(frozen=True)
class Difference:
    """The first token at which one field differs."""

    field: str
    row: int
    token: int  # in the row
    yours: str
    ours: str
    count: int  # of tokens that differ in this field
    meaning: str  # of the token, by the config

    def finding(self) -> Finding:
        return Finding(
            RULE,
            "error",
            f"{self.field} first differs at token {self.token:,} of row {self.row:,} ({self.meaning}): the dump has "
            f"{self.yours}, and the config gives {self.ours}. Tokens that differ: {self.count:,}.",
            "Fix the earliest difference first; later ones often follow from it.",
            self.row,
            (self.token,),
            "layout",
        )


def differences(dump: Batch, config: Batch) -> list[Difference]:
    """Earliest first. Fields that the dump lacks, and ids that the config only stands in for, are passed over."""
    if dump.config is not None or not dump.view.length:
        raise SeqvizError(f"{dump.name}: this is no dump of tokens. Give the dump first, then the config.")
    if config.config is None:
        raise SeqvizError(f"{config.name}: this is a dump, not a config. Compare two dumps with `seqviz diff`.")
    bounds.require_tokens(config.layout.length)
    comparison, edges = Comparison(dump, config), dump.view.row_edges
    found = []
    for difference in comparison.field_differences:
        row = int(find_run(edges[:-1], difference.index))
        partner, is_matched = comparison.matching.runs.find(ints([difference.index]))
        meaning = describe_token(config.layout, int(partner[0])) if is_matched[0] else "which the config lacks"
        token = difference.index - int(edges[row])
        found.append(
            Difference(difference.field, row, token, difference.in_a, difference.in_b, difference.count, meaning)
        )
    return found
