"""Copy what a tokenizer knows about a batch into its model config, so that a saved dump reads the same without it."""

from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from seqviz.core.batch import Batch, ModelConfig
from seqviz.core.layout.table import Layout, Slices, as_array
from seqviz.core.run_lengths import Ints, ints, run_starts
from seqviz.core.tokenizer import Tokenizer, Vocabulary
from seqviz.formats.chat.fit import tokenizer_fit
from seqviz.formats.chat.markers import markers_of
from seqviz.formats.chat.well_known import PLACEHOLDERS
from seqviz.formats.chat.words import TokenDecoder

_STRINGS: WeakKeyDictionary[Vocabulary, dict[int, str]] = WeakKeyDictionary()  # a scan saves many batches


def tokenizer_config_fields(batch: Batch) -> dict[str, Any]:
    """Return the fields that the batch's tokenizer adds to its model config, with the text of every id that it uses."""
    if (tokenizer := batch.context.tokenizer) is None:
        return {}
    fields = special_token_fields(tokenizer, batch.model_config, used_ids(batch.layout), batch.layout.inferred)
    return fields | {"token_strings": with_token_strings(batch).token_strings}


def special_token_fields(tokenizer: Tokenizer, stated: ModelConfig, ids: Ints, is_inferred: bool) -> dict[str, Any]:
    """Return the special ids among `ids`, their text, and the turn markers. What `stated` has is never replaced.

    Only a layout that `is_inferred` from tensors takes the tokenizer's pad, BOS and EOS. A config names the ones it
    uses, and a packer that is given none adds none.
    """
    special_ids = tokenizer.added_among(ids)
    fields = _named_token_ids(tokenizer, special_ids, ids) if is_inferred else {}
    fields["special_token_ids"] = special_ids
    template = stated.chat_template or tokenizer.chat_template
    fields["turn_markers"] = _markers_as_data(template, tuple(tokenizer.named_tokens.items()))
    fields = {name: value for name, value in fields.items() if value not in (None, []) and stated.lacks(name)}
    strings = {token_id: tokenizer.added_tokens[token_id] for token_id in special_ids}
    return fields | {"token_strings": strings | stated.token_strings}


def with_token_strings(batch: Batch) -> ModelConfig:
    """Return the model config for a file that has no tokenizer: with every id's text, and whether the ids fit."""
    if batch.context.tokenizer is None:
        return batch.model_config
    words = TokenDecoder({}, batch.context.tokenizer)
    known = _STRINGS.setdefault(batch.context.tokenizer.vocabulary, {})
    in_order = np.sort(used_ids(batch.layout))
    ids = in_order[run_starts(in_order)].tolist()
    known |= {token_id: words.piece(token_id) for token_id in ids if token_id not in known and words.knows(token_id)}
    strings = {token_id: known[token_id] for token_id in ids if token_id in known}
    added = {"token_strings": strings | batch.model_config.token_strings, "tokenizer_fit": tokenizer_fit(batch)}
    return batch.model_config.model_copy(update=added)


def used_ids(layout: Layout) -> Ints:
    """Collect the ids of the tokens and labels, without expanding a config's repeated samples. Some may be negative."""
    arrays = [ints([])]
    for column in (layout.ids, layout.labels or ()):
        parts = [column.values] if isinstance(column, Slices) else column
        for part in parts:
            # A range stands in for text that a config gave only as a length. Its ids mean nothing.
            if part is not None and not isinstance(part, range):
                arrays.append(as_array(part))
    return np.concatenate(arrays)


@lru_cache(maxsize=64)
def _markers_as_data(template: str, named_tokens: tuple[tuple[str, str], ...]) -> dict[str, Any] | None:
    markers = markers_of(template, dict(named_tokens))
    return markers.model_dump(mode="json", exclude_defaults=True) if markers else None


def _named_token_ids(tokenizer: Tokenizer, special_ids: list[int], ids: Ints) -> dict[str, Any]:
    """Find the pad, BOS and EOS ids, and the ids of the image, video and audio placeholders that the batch uses."""
    fields: dict[str, Any] = {
        "pad_token_id": tokenizer.id_of("pad_token"),
        "bos_token_id": tokenizer.id_of("bos_token"),
    }
    id_of_special_token = {tokenizer.added_tokens[token_id]: token_id for token_id in special_ids}
    for name, usual_texts in PLACEHOLDERS.items():
        named_id = tokenizer.id_of(name)
        if named_id is not None:
            used = [named_id] if (ids == named_id).any() else []
        else:
            used = [id_of_special_token[text] for text in usual_texts if text in id_of_special_token]
        fields[f"{name}_id"] = next(iter(used), None)
    eos_ids = [token_id for token_id in (tokenizer.id_of("eos_token"), *tokenizer.stop_ids) if token_id is not None]
    fields["eos_token_id"] = list(dict.fromkeys(eos_ids))
    return fields
