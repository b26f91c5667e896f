"""Splitting a file that holds several batches, as a list or under names such as `train` and `eval`."""

import math
from dataclasses import replace

from seqviz.formats.dumps.fields import ID_KEYS, Dump, DumpField

TOP = "the top level"  # the name of a batch whose keys are not inside any map
# Each batch has one of these keys.
_BATCH_KEYS = (
    *ID_KEYS,
    "sample_lens",
    "completion_ids",
    "chosen_input_ids",
    "chosen_ids",
    "input_ids_chosen",
    "sequences",
)
# A key that contains one of these shows that its batch is packed.
_PACKING = ("cu_seq", "seq_idx", "position_ids", "positions", "input_pos", "packed_seq")


def batches_in(dump: Dump) -> dict[str, Dump]:
    """Split a dump into its batches by name, or return {} if it holds only one.

    The key `train.input_ids` becomes `input_ids` of the batch `train`. Keys outside every batch are shared by all.
    """
    places = (key.rpartition(".") for key in dump.fields)
    names = list(dict.fromkeys(place for place, _, key in places if key.lower() in _BATCH_KEYS))
    # A Cosmos pack keeps its latents under `vision.tokens`, which does not make `vision` a batch.
    packs = {key.rpartition(".")[0] for key in dump.fields if key.rpartition(".")[2] == "sample_lens"}
    names = [
        name
        for name in names
        if name in packs or name.rpartition(".")[0] not in packs or f"{name}.input_ids" in dump.fields
    ]
    if len(names) < 2 or _is_pair(dump, names):
        return {}
    keys: dict[str, dict[str, str]] = {name: {} for name in ("", *names)}  # by batch: key in the file to key in it
    for key in (*dump.fields, *dump.null_masks):
        owner = key.rpartition(".")[0]
        while owner not in keys:
            owner = owner.rpartition(".")[0]
        keys[owner][key] = key.removeprefix(f"{owner}.")
    shared = {} if "" in names else keys[""]
    return {name or TOP: _part(dump, shared | keys[name]) for name in names}


def _is_pair(dump: Dump, names: list[str]) -> bool:
    """Whether these are chosen and rejected rows that stack into one batch: unpacked, and with only 2D masks."""
    if set(names) - {"prompt"} != {"chosen", "rejected"}:
        return False
    inner = {key: field for key, field in dump.fields.items() if key.partition(".")[0] in names}
    rows = {_row_count(field) for key, field in inner.items() if key.rpartition(".")[2] in ID_KEYS}
    return (
        len(rows) == 1
        and not any(word in key for key in inner for word in _PACKING)
        and not any("mask" in key and (key.count(".") > 1 or len(field.shape) > 2) for key, field in inner.items())
    )


def _row_count(field: DumpField) -> int:
    return math.prod(field.values.shape[:-1]) if field.lens is None else len(field.lens)


def _part(dump: Dump, keys: dict[str, str]) -> Dump:
    """Keep only these keys of the dump, renaming each to the name that it maps to."""
    fields = {new_key: replace(dump.fields[key], key=new_key) for key, new_key in keys.items() if key in dump.fields}
    return replace(dump, fields=fields, null_masks=tuple(keys[key] for key in dump.null_masks if key in keys))
