"""Token ids."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, UndecidedError, per_case
from seqviz.checks.rule import Hit, Spot, invariant
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Bools, Ints

# The largest vocabularies in use have about 2**18 tokens. An id past this bound is in doubt without a `vocab_size`.
_LIKELY_VOCABULARY = 2**20


@per_case
def vocabulary(case: Case) -> tuple[int, str] | None:
    """Return the number of token ids, with words for what says so, or None if nothing does."""
    if size := case.model_config.vocab_size:
        return size, f"`vocab_size` is {size:,}"
    if tokenizer := case.batch.context.tokenizer:
        return tokenizer.size, f"the tokenizer has {tokenizer.size:,} tokens"
    return None


def past_vocabulary(case: Case, ids: Ints) -> Bools:
    """Flag the ids that are too large for the model. Ask for `vocab_size` only if one is implausibly large."""
    known = vocabulary(case)
    if known is None and ids.max(initial=0) >= _LIKELY_VOCABULARY:
        raise UndecidedError("vocab_size")
    return ids >= (known[0] if known else _LIKELY_VOCABULARY)


@invariant("id-out-of-range", topic="layout")
def id_out_of_range(case: Case) -> Iterator[Hit]:
    """A token id is negative, or past the vocabulary. The ids that the context names for placeholders are allowed.

    Needs: the token ids. For the upper bound, `vocab_size` or a tokenizer.
    """
    ids, model_config = case.ids, case.model_config
    outside = past_vocabulary(case, ids) | (ids < 0)
    if not outside.any():
        return
    if "input_ids" not in case.roles:
        outside &= ids != NO_ID  # a patch, or text of which a config gives only the length
    # The model replaces placeholders before it looks ids up. LLaVA's is -200, and Mllama's is `vocab_size`.
    placeholders = (model_config.image_token_id, model_config.video_token_id, model_config.audio_token_id)
    outside &= ~np.isin(ids, [token_id for token_id in placeholders if token_id is not None])

    def message(at: Spot) -> str:
        known = vocabulary(case)
        bound = known[1] if known and ids[at.index] >= 0 else "no id is negative"
        return f"The id at {at} is {ids[at.index]:,}, but {bound}. Looking it up crashes the model."

    yield Hit(
        outside,
        message,
        "Use the model's own tokenizer, and resize the embeddings after adding tokens. Pad ids with the pad id, not "
        "with -100. If the model has such an id, give `vocab_size` or `image_token_id` in the context.",
    )
