"""Token ids."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, UndecidedError, per_case
from seqviz.checks.conversation import Conversation
from seqviz.checks.expecting import predicts_next_token
from seqviz.checks.rule import Hit, Spot, invariant, rule
from seqviz.core.layout import Mode
from seqviz.core.layout.table import NO_ID
from seqviz.core.run_lengths import Bools, Ints, offsets, true_runs
from seqviz.core.tokenizer import Tokenizer

# The largest vocabularies in use have about 2**18 tokens. An id past this bound is in doubt without a `vocab_size`.
_LIKELY_VOCABULARY = 2**20
# A tokenizer gives its own ids back for their text, but for a few where a prompt meets its completion or the text was
# cut. Of GPT-2's ids, SmolLM2's tokenizer changes about one in ten.
_CHANGED_AT_SEAMS = 3
_MOST_CHANGED = 0.03
_FEWEST_TOKENS_TRIED, _MOST_TOKENS_TRIED = 16, 256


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
    chat, tokenizer = Conversation.of(case), case.batch.context.tokenizer
    # Another tokenizer's ids do not spell chat turns by chance, and a model may sample tokens in any way.
    case.only_with("text without chat turns", not chat.turns and not chat.generated)
    case.only_with("a tokenizer", tokenizer)
    assert tokenizer
    fix = "Give the tokenizer that made the batch. If this one is the model's, tokenize the data again."
    eos_ids = case.model_config.eos_token_id
    own_eos = tokenizer.id_of("eos_token")
    if eos_ids and own_eos not in (None, *eos_ids) and tokenizer.added_tokens.keys().isdisjoint(eos_ids):
        yield Hit(None, f"`eos_token_id` is {eos_ids[0]}, which is no special token of {tokenizer.name}.", fix)
        raise UndecidedError("the tokenizer that made these ids")
    tried_count = changed_count = 0
    runs = _plain_text(case, tokenizer)
    for run in runs:
        ids = case.ids[run].tolist()
        text = b"".join(tokenizer.piece(token_id) or b"" for token_id in ids).decode(errors="replace")
        tried_count += len(ids)
        changed_count += max((Counter(ids) - Counter(tokenizer.encode(text))).total() - _CHANGED_AT_SEAMS, 0)
    if changed_count > max(_MOST_CHANGED * tried_count, 2):
        yield Hit(
            np.arange(runs[0].start, runs[0].stop),
            lambda at: (
                f"{tokenizer.name} does not seem to have made these ids. It would split their text otherwise in "
                f"{changed_count} of {tried_count} tokens. See the text from token {at.token:,} on"
                f"{chat.quote(at.index, at.index + 12)}."
            ),
            fix,
        )
        raise UndecidedError("the tokenizer that made these ids")


def _plain_text(case: Case, tokenizer: Tokenizer) -> list[slice]:
    """Pick the longest runs of text that have no special token, up to `_MOST_TOKENS_TRIED` in all."""
    view, ids = case.view, case.ids
    is_plain = view.is_text & (ids >= 0) & (ids < tokenizer.size) & ~np.isin(ids, list(tokenizer.added_tokens))
    starts, stops = true_runs(is_plain & ~view.trailing_padding, view.document)
    runs, room = [], _MOST_TOKENS_TRIED
    for number in np.argsort(starts - stops, kind="stable"):
        length = min(int(stops[number] - starts[number]), room)
        if length < _FEWEST_TOKENS_TRIED:
            break
        runs.append(slice(int(starts[number]), int(starts[number]) + length))
        room -= length
    return runs
