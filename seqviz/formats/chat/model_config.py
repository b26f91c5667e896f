"""Copy what a tokenizer knows about a batch into its model config, so that a saved dump reads the same without it."""

from typing import Any

import numpy as np

from seqviz.core.batch import Batch
from seqviz.core.layout.table import Layout, Slices, as_array
from seqviz.core.run_lengths import ints
from seqviz.core.tokenizer import Tokenizer
from seqviz.formats.chat.markers import markers_of
from seqviz.formats.chat.well_known import PLACEHOLDERS
from seqviz.formats.chat.words import TokenDecoder


def tokenizer_config_fields(batch: Batch) -> dict[str, Any]:
    """Return the fields that the batch's tokenizer adds to its model config.

    They are the special ids, the turn markers, and the text of every id that the batch uses. A value that the model
    config already states is never replaced.
    """
    tokenizer, stated = batch.context.tokenizer, batch.model_config
    if tokenizer is None:
        return {}
    used_ids = _used_ids(batch.layout)

    fields: dict[str, Any] = {}
    # Only a layout that was inferred from tensors takes the tokenizer's pad, BOS and EOS. A config names the ones it
    # uses, and a packer that is given none adds none.
    if batch.layout.inferred:
        fields |= _named_token_ids(tokenizer, used_ids)
    fields["special_token_ids"] = sorted(used_ids & tokenizer.added_tokens.keys())
    if markers := markers_of(stated.chat_template or tokenizer.chat_template, tokenizer.named_tokens):
        fields["turn_markers"] = markers.model_dump(mode="json", exclude_defaults=True)
    fields = {name: value for name, value in fields.items() if value not in (None, []) and stated.lacks(name)}

    words = TokenDecoder({}, tokenizer)
    token_strings = {token_id: words.piece(token_id) for token_id in sorted(used_ids) if words.knows(token_id)}
    return fields | {"token_strings": token_strings | stated.token_strings}


def _used_ids(layout: Layout) -> set[int]:
    """Collect the ids of the tokens and labels, without expanding a config's repeated samples."""
    arrays = [ints([])]
    for column in (layout.ids, layout.labels or ()):
        parts = [column.values] if isinstance(column, Slices) else column
        for part in parts:
            # A range stands in for text that a config gave only as a length. Its ids mean nothing.
            if part is not None and not isinstance(part, range):
                arrays.append(as_array(part))
    ids = np.concatenate(arrays)
    return set(np.unique(ids[ids >= 0]).tolist())


def _named_token_ids(tokenizer: Tokenizer, used_ids: set[int]) -> dict[str, Any]:
    """Find the pad, BOS and EOS ids, and the ids of the image, video and audio placeholders that the batch uses."""
    fields: dict[str, Any] = {
        "pad_token_id": tokenizer.id_of("pad_token"),
        "bos_token_id": tokenizer.id_of("bos_token"),
    }
    id_of_added_token = {text: token_id for token_id, text in tokenizer.added_tokens.items()}
    for name, usual_texts in PLACEHOLDERS.items():
        named_id = tokenizer.id_of(name)
        if named_id is not None:
            candidates = [named_id]
        else:
            candidates = [id_of_added_token[text] for text in usual_texts if text in id_of_added_token]
        fields[f"{name}_id"] = next((token_id for token_id in candidates if token_id in used_ids), None)
    eos_ids = [token_id for token_id in (tokenizer.id_of("eos_token"), *tokenizer.stop_ids) if token_id is not None]
    fields["eos_token_id"] = list(dict.fromkeys(eos_ids))
    return fields
