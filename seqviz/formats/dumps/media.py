"""The images and videos of a batch of rows."""

import math

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.view import Media
from seqviz.core.run_lengths import Bools, Ints, ints
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.columns import IMAGE, KEY_PREFIXES, VIDEO
from seqviz.formats.dumps.keys import DumpInputs


def read_shapes(inputs: DumpInputs, role: str, sides: int = 3) -> Ints | None:
    """[items, sides]."""
    if (values := inputs.flat(role)) is None:
        return None
    if len(values) % sides or not ((values >= 0) & (values <= bounds.TOKENS)).all():
        raise SeqvizError(f"{inputs[role].key}: these are no shapes. Give {sides} sizes for each item, none negative.")
    return values.reshape(-1, sides)


def vision_media(inputs: DumpInputs, ids: Ints | None, types: Ints | None, masked: Bools) -> tuple[Media, ...]:
    """The model counts placeholders by their id, so that wins over `mm_token_type_ids`."""
    media, free = [], ~masked
    for kind, code in ((IMAGE, 1), (VIDEO, 2)):
        role, placeholder = (
            f"{KEY_PREFIXES[kind]}_grid_thw",
            getattr(inputs.model_config, f"{KEY_PREFIXES[kind]}_token_id"),
        )
        if ids is not None and placeholder is not None:
            chosen = (ids == placeholder) & free
        elif types is not None:
            chosen = (types == code) & free
        else:
            continue
        free &= ~chosen
        indexes, shapes = np.flatnonzero(chosen), read_shapes(inputs, role)
        if shapes is not None:
            ratio = shapes.prod(axis=1, dtype=float).sum() / max(1, len(indexes))
            merge = inputs.model_config.spatial_merge_size or max(1, round(math.sqrt(ratio)))
            taken = "" if inputs.model_config.spatial_merge_size else ", taken from the count of placeholders"
            inputs.note(role, f"merged {merge}×{merge}{taken}")
            shapes = shapes // ints([1, merge, merge])
        if len(indexes) or shapes is not None:
            media.append(Media(kind, indexes, shapes, inputs[role].key if role in inputs else ""))
    return tuple(media)
