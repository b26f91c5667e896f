"""A file that holds several batches, as a list or under names such as `chosen` and `rejected`."""

from dataclasses import replace

from seqviz.inputs.dumps.fields import ID_KEYS, Dump

TOP = "the top level"


def batches_in(dump: Dump) -> dict[str, Dump]:
    """By name, each with keys of its own; empty for one batch. Keys outside them all are shared."""
    places = (key.rpartition(".") for key in dump.fields)
    names = list(dict.fromkeys(place for place, _, key in places if key.lower() in (*ID_KEYS, "sample_lens")))
    # A Cosmos pack keeps its latents under `vision.tokens`.
    packs = {key.rpartition(".")[0] for key in dump.fields if key.rpartition(".")[2] == "sample_lens"}
    names = [
        name
        for name in names
        if name in packs or name.rpartition(".")[0] not in packs or f"{name}.input_ids" in dump.fields
    ]
    if len(names) < 2:
        return {}
    keys: dict[str, dict[str, str]] = {name: {} for name in ("", *names)}
    for key in (*dump.fields, *dump.null_masks):
        owner = key.rpartition(".")[0]
        while owner not in keys:
            owner = owner.rpartition(".")[0]
        keys[owner][key] = key.removeprefix(f"{owner}.")
    shared = {} if "" in names else keys[""]
    return {name or TOP: _part(dump, shared | keys[name]) for name in names}


def _part(dump: Dump, keys: dict[str, str]) -> Dump:
    fields = {own: replace(dump.fields[key], key=own) for key, own in keys.items() if key in dump.fields}
    return replace(dump, fields=fields, null_masks=tuple(keys[key] for key in dump.null_masks if key in keys))
