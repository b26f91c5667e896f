"""Token ids."""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, UndecidedError, per_case
from seqviz.checks.conversation import Conversation
from seqviz.checks.expecting import predicts_next_token
from seqviz.checks.rule import Hit, Spot, invariant, rule
from seqviz.core.layout import Mode
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Bools, Ints, offsets
from seqviz.formats.chat.fit import FITS, tokenizer_fit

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
    # Without a tokenizer, a config's words get ids that only stand in for theirs.
    if known and not case.batch.estimated:
        return ids >= known[0]
    large_ids = np.unique(ids[ids >= _LIKELY_VOCABULARY]).tolist()
    if not case.batch.estimated and not case.model_config.token_strings.keys() >= set(large_ids):
        raise UndecidedError("vocab_size")
    return np.zeros(len(ids), dtype=bool)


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


@invariant("ids-not-integers", topic="layout", about=("input_ids",))
def ids_not_integers(case: Case) -> Iterator[Hit]:
    """The token ids, or labels that name tokens, are a tensor of floats or bools."""
    roles = ("input_ids", "labels", "shift_labels") if predicts_next_token(case) else ("input_ids",)
    for field in (case.roles[role] for role in roles if role in case.roles):
        if "float" in field.dtype or field.dtype == "bool":
            yield Hit(
                None,
                f"{field.key} is {field.dtype}, where integers are expected. The model or the loss crashes on it, and "
                "a cast back from 16 bits gives other ids.",
                "Keep it int64. Padding with a float, or casting the whole batch to the model's dtype, changes that.",
            )


@rule("double-bos", topic="layout")
def double_bos(case: Case) -> Iterator[Hit]:
    """A sample starts with two BOS tokens.

    Needs: `bos_token_id`, if a sample starts with the same id twice.
    """
    view, ids, model_config = case.view, case.ids, case.model_config
    starts = view.starts
    if view.splits:  # each text item has a BOS of its own
        lens, modes = view.splits
        starts = np.union1d(starts, offsets(lens)[:-1][(modes == Mode.CAUSAL) & (lens > 0)])
    starts = starts[starts < view.length - 1]
    starts = starts[(ids[starts] == ids[starts + 1]) & (ids[starts] != NO_ID) & view.continues[starts + 1]]
    if not len(starts):
        return
    # A packer of splits adds the special tokens itself, so a config that names no BOS has none.
    case.only_with("a BOS", not (model_config.lacks("bos_token_id") and view.splits and case.is_specified))
    (bos,) = case.need("bos_token_id")
    doubled = ids[starts] == bos
    if bos in model_config.eos_token_id or model_config.pad_token_id in (None, bos):
        # BOS alone, over and over, is then an empty sample or padding.
        doubled &= np.bincount(view.document, (ids != bos) & ~view.padding)[view.document[starts]] > 0
    yield Hit(
        starts[doubled] + 1,
        lambda at: (
            f"A sample opens with two BOS; the second is {at}. The model is trained on an opening that it never saw "
            "before, and may not see at inference."
        ),
        "The chat template and the tokenizer each add one: tokenize templated text with add_special_tokens=False.",
    )


@rule("tokenizer-does-not-fit", "warning", topic="layout", unless=("id-out-of-range",))
def tokenizer_does_not_fit(case: Case) -> Iterator[Hit]:
    """The ids were not made by the tokenizer that was given: it would split their text in other places, or the
    context's EOS is a plain word to it. The checks of words then mean nothing, so the verdict is incomplete.
    """
    case.only_with("a dump's ids", "input_ids" in case.roles)
    chat = Conversation.of(case)
    # Another tokenizer's ids do not spell chat turns by chance, and a model may sample tokens in any way.
    case.only_with("text without chat turns", not chat.turns and not chat.generated)
    fit = tokenizer_fit(case.batch)
    case.only_with("a tokenizer", fit)
    if fit != FITS:
        fix = "Give the tokenizer that made the batch. If this one is the model's, tokenize the data again."
        yield Hit(None, fit, fix)
        raise UndecidedError("the tokenizer that made these ids")
