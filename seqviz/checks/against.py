"""A dump beside the config that should give it: the user's packer against ours, token for token."""

from dataclasses import dataclass

import numpy as np

from seqviz.analysis.compare.changes import Comparison
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding, Layout, Modality
from seqviz.core.layout.naming import describe_token
from seqviz.core.run_lengths import Floats, find_run, ints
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
    """List the fields in which a dump differs from its config's batch, the earliest difference first.

    Fields that the dump lacks are skipped, as are ids that the config only stands in for.
    """
    if dump.config is not None or not dump.view.length:
        raise SeqvizError(f"{dump.name}: this is no dump of tokens. Give the dump first, then the config.")
    if config.config is None:
        raise SeqvizError(f"{config.name}: this is a dump, not a config. Compare two dumps with `seqviz diff`.")
    bounds.require_tokens(config.layout.length)
    comparison, edges = Comparison(dump, config), dump.view.row_edges
    differ_in_length = any(difference.field == "length" for difference in comparison.field_differences)
    same_text_lengths = np.array_equal(_text_lengths(dump.layout), _text_lengths(config.layout))
    if config.estimated and differ_in_length and not same_text_lengths:
        # Every later index and position moves with a text's length, so no difference could be trusted.
        raise SeqvizError(
            f"{config.name}: its texts' lengths are estimated, and are not the dump's, so the two were not compared. "
            "Give a tokenizer, or write each text as {length: n} or {ids: […]}."
        )
    result = []
    for difference in comparison.field_differences:
        row = int(find_run(edges[:-1], difference.index))
        partner, is_matched = comparison.matching.runs.find(ints([difference.index]))
        meaning = describe_token(config.layout, int(partner[0])) if is_matched[0] else "which the config lacks"
        token = difference.index - int(edges[row])
        result.append(
            Difference(difference.field, row, token, difference.in_a, difference.in_b, difference.count, meaning)
        )
    return result


def _text_lengths(layout: Layout) -> Floats:
    """Count the text tokens of each sample."""
    table = layout.segments
    is_text = np.isin(table.modality, (Modality.TEXT, Modality.TOKENS)) & (table.sample >= 0)
    return np.bincount(table.sample[is_text], table.length[is_text]).astype(np.float64)
