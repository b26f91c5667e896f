"""Whether a batch's ids were made by the tokenizer that was given with it."""

from collections import Counter

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.layout.view import TokenView
from seqviz.core.run_lengths import Ints, true_runs
from seqviz.core.tokenizer import Tokenizer
from seqviz.formats.chat.words import TokenDecoder

FITS = "fits"
# A tokenizer gives its own ids back for their text, but for a few where a prompt meets its completion or the text was
# cut. Of GPT-2's ids, SmolLM2's tokenizer changes about one in ten.
_CHANGED_AT_SEAMS = 3
_MOST_CHANGED = 0.03
_FEWEST_TOKENS_TRIED, _MOST_TOKENS_TRIED = 16, 256


def tokenizer_fit(batch: Batch) -> str:
    """Return `FITS`, or say why the ids seem to be another tokenizer's.

    The answer is empty if there is nothing to compare. A saved batch has no tokenizer, so it keeps the answer in its
    model config.
    """
    tokenizer = batch.context.tokenizer
    if tokenizer is None or not batch.layout.inferred or (ids := batch.view.ids) is None:
        return batch.model_config.tokenizer_fit
    eos_ids = batch.model_config.eos_token_id
    own_eos = tokenizer.id_of("eos_token")
    if eos_ids and own_eos not in (None, *eos_ids) and tokenizer.added_tokens.keys().isdisjoint(eos_ids):
        return f"`eos_token_id` is {eos_ids[0]}, which is no special token of the tokenizer."

    tried_count = changed_count = 0
    runs = _plain_text(batch.view, ids, tokenizer)
    for run in runs:
        text = b"".join(tokenizer.piece(token_id) or b"" for token_id in run).decode(errors="replace")
        tried_count += len(run)
        changed_count += max((Counter(run) - Counter(tokenizer.encode(text))).total() - _CHANGED_AT_SEAMS, 0)
    if changed_count <= max(_MOST_CHANGED * tried_count, 2):
        return FITS
    return (
        f"The tokenizer does not seem to have made these ids. It would split their text otherwise in {changed_count} "
        f"of {tried_count} tokens. Some of them read {TokenDecoder({}, tokenizer).quoted(runs[0][:12])}."
    )


def _plain_text(view: TokenView, ids: Ints, tokenizer: Tokenizer) -> list[list[int]]:
    """Pick the longest runs of text that have no special token, up to `_MOST_TOKENS_TRIED` ids in all."""
    is_plain = view.is_text & (ids >= 0) & (ids < tokenizer.size) & ~np.isin(ids, list(tokenizer.added_tokens))
    starts, stops = true_runs(is_plain & ~view.trailing_padding, view.document)
    runs, room = [], _MOST_TOKENS_TRIED
    for number in np.argsort(starts - stops, kind="stable"):
        length = min(int(stops[number] - starts[number]), room)
        if length < _FEWEST_TOKENS_TRIED:
            break
        runs.append(ids[starts[number] : starts[number] + length].tolist())
        room -= length
    return runs
