"""What a tokenizer knows of a batch, as facts, so that a saved dump reads the same without it."""

from typing import Any

import numpy as np

from seqviz.core.batch import Batch, ModelConfig
from seqviz.core.layout.table import Layout, Slices, as_array
from seqviz.core.run_lengths import Ints, ints
from seqviz.core.tokenizer import Tokenizer
from seqviz.formats.chat.markers import markers_of
from seqviz.formats.chat.well_known import PLACEHOLDERS
from seqviz.formats.chat.words import Words


def tokenizer_config_fields(batch: Batch) -> dict[str, Any]:
    """What the batch's own tokenizer adds to its facts."""
    if (tokenizer := batch.context.tokenizer) is None:
        return {}
    # A config names its own special ids, and a packer that is given none adds none.
    return tokenizer_facts(tokenizer, _ids_in(batch.layout), batch.model_config, special_ids=batch.layout.inferred)


def _ids_in(layout: Layout) -> Ints:
    """Of tokens and labels, without spelling out a config's repeats or the stand-ins for a length."""
    parts = [
        each
        for own in (layout.ids, layout.labels or ())
        for each in ([own.values] if isinstance(own, Slices) else own)
        if each is not None and not isinstance(each, range)
    ]
    return np.concatenate([ints([]), *map(as_array, parts)])


def tokenizer_facts(
    tokenizer: Tokenizer, ids: Ints, stated: ModelConfig, *, special_ids: bool = True
) -> dict[str, Any]:
    """The facts to lay over those stated, for a batch that uses these ids. None of them changes a stated one."""
    used = set(np.unique(ids[ids >= 0]).tolist())
    found: dict[str, Any] = _special_ids(tokenizer, used) if special_ids else {}
    found["special_token_ids"] = sorted(used & tokenizer.added_tokens.keys())
    template = stated.chat_template or tokenizer.chat_template
    if markers := markers_of(template, tokenizer.named_tokens):
        found["turn_markers"] = markers.model_dump(mode="json", exclude_defaults=True)
    found = {name: value for name, value in found.items() if value not in (None, []) and stated.lacks(name)}
    words = Words({}, tokenizer)
    strings = {each: words.piece(each) for each in sorted(used) if words.knows(each)}
    return found | {"token_strings": strings | stated.token_strings}


def _special_ids(tokenizer: Tokenizer, used: set[int]) -> dict[str, Any]:
    stops = dict.fromkeys(each for each in (tokenizer.id_of("eos_token"), *tokenizer.stop_ids) if each is not None)
    found: dict[str, Any] = {f"{name}_id": tokenizer.id_of(name) for name in ("pad_token", "bos_token")}
    added = {text: number for number, text in tokenizer.added_tokens.items()}
    for name, usual in PLACEHOLDERS.items():
        named = tokenizer.id_of(name)
        candidates = [named] if named is not None else [added[text] for text in usual if text in added]
        found[f"{name}_id"] = next((each for each in candidates if each in used), None)
    return found | {"eos_token_id": list(stops)}
