"""What a tokenizer knows of a batch, as facts, so that a saved dump reads the same without it."""

from dataclasses import replace
from typing import Any

import numpy as np

from seqviz.batch import Batch, Facts
from seqviz.chat.markers import markers_of
from seqviz.chat.words import Words
from seqviz.config.tokenizer import Tokenizer
from seqviz.layout.table import Layout, Slices, as_array
from seqviz.runs import Ints, ints

# Most tokenizers leave it to their processor to name these.
_PLACEHOLDERS = {
    "image_token": ("<|image_pad|>", "<image_soft_token>", "<|IMAGE|>", "<|image|>", "<image>", "[IMG]"),
    "video_token": ("<|video_pad|>", "<|VIDEO|>", "<|video|>", "<video>"),
    "audio_token": ("<|audio_pad|>", "<audio_soft_token>", "<|AUDIO|>", "<|audio|>"),
}


def with_tokenizer(batch: Batch, tokenizer: Tokenizer | None) -> Batch:
    """The batch with this tokenizer and its facts. What the batch or its context states wins."""
    if tokenizer is None:
        return batch
    # A config names its own special ids, and a packer that is given none adds none.
    known = tokenizer_facts(tokenizer, _ids_in(batch.layout), batch.facts, special_ids=batch.layout.inferred)
    return replace(batch, context=replace(batch.context, tokenizer=tokenizer)).with_context(known)


def _ids_in(layout: Layout) -> Ints:
    """Of tokens and labels, without spelling out a config's repeats or the stand-ins for a length."""
    parts = [
        each
        for own in (layout.ids, layout.labels or ())
        for each in ([own.values] if isinstance(own, Slices) else own)
        if each is not None and not isinstance(each, range)
    ]
    return np.concatenate([ints([]), *map(as_array, parts)])


def tokenizer_facts(tokenizer: Tokenizer, ids: Ints, stated: Facts, *, special_ids: bool = True) -> dict[str, Any]:
    """The facts to lay over those stated, for a batch that uses these ids. None of them changes a stated one."""
    used = set(np.unique(ids[ids >= 0]).tolist())
    found: dict[str, Any] = _special_ids(tokenizer, used) if special_ids else {}
    found["special_token_ids"] = sorted(used & tokenizer.added_tokens.keys())
    template = getattr(stated, "chat_template", "") or tokenizer.chat_template
    if markers := markers_of(template, tokenizer.named_tokens):
        found["turn_markers"] = markers.model_dump(mode="json", exclude_defaults=True)
    found = {
        name: value
        for name, value in found.items()
        if value not in (None, []) and name in Facts.model_fields and stated.lacks(name)
    }
    words = Words({}, tokenizer)
    strings = {each: words.piece(each) for each in sorted(used) if words.knows(each)}
    return found | {"token_strings": strings | stated.token_strings}


def _special_ids(tokenizer: Tokenizer, used: set[int]) -> dict[str, Any]:
    stops = dict.fromkeys(each for each in (tokenizer.id_of("eos_token"), *tokenizer.stop_ids) if each is not None)
    found: dict[str, Any] = {f"{name}_id": tokenizer.id_of(name) for name in ("pad_token", "bos_token")}
    added = {text: number for number, text in tokenizer.added_tokens.items()}
    for name, usual in _PLACEHOLDERS.items():
        named = tokenizer.id_of(name)
        candidates = [named] if named is not None else [added[text] for text in usual if text in added]
        found[f"{name}_id"] = next((each for each in candidates if each in used), None)
    return found | {"eos_token_id": list(stops)}
