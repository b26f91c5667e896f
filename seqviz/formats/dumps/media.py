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
    """Read a list of shapes, such as `image_grid_thw`, as [items, sides]. Return None if no key fills the role."""
    if (values := inputs.flat(role)) is None:
        return None
    if len(values) % sides or not ((values >= 0) & (values <= bounds.TOKENS)).all():
        raise SeqvizError(f"{inputs[role].key}: these are no shapes. Give {sides} sizes for each item, none negative.")
    return values.reshape(-1, sides)


def vision_media(inputs: DumpInputs, ids: Ints | None, types: Ints | None, masked: Bools) -> tuple[Media, ...]:
    """Find the tokens of images and of videos, with their grids.

    The model finds placeholders by their id, so the id wins over `types`, which is `mm_token_type_ids`.
    """
    media, unclaimed = [], ~masked
    for kind, token_type in ((IMAGE, 1), (VIDEO, 2)):
        role = f"{KEY_PREFIXES[kind]}_grid_thw"
        placeholder = getattr(inputs.model_config, f"{KEY_PREFIXES[kind]}_token_id")
        if ids is not None and placeholder is not None:
            marked = ids == placeholder
        elif types is not None:
            marked = types == token_type
        else:
            continue
        chosen = marked & unclaimed
        unclaimed &= ~chosen
        indexes, shapes = np.flatnonzero(chosen), read_shapes(inputs, role)
        if shapes is not None and not len(indexes) and _is_dummy(inputs, shapes, marked & masked):
            inputs.note(role, "a dummy under the padding, which no real token reads")
            media.append(Media(kind, indexes, shapes[:0], inputs[role].key))
            continue
        if shapes is not None:
            patches_per_token = shapes.prod(axis=1, dtype=float).sum() / max(1, len(indexes))
            merge = inputs.model_config.spatial_merge_size or max(1, round(math.sqrt(patches_per_token)))
            taken = "" if inputs.model_config.spatial_merge_size else ", taken from the count of placeholders"
            inputs.note(role, f"merged {merge}×{merge}{taken}")
            shapes = shapes // ints([1, merge, merge])
        if len(indexes) or shapes is not None:
            media.append(Media(kind, indexes, shapes, inputs[role].key if role in inputs else ""))
    return tuple(media)


def _is_dummy(inputs: DumpInputs, shapes: Ints, hidden_placeholders: Bools) -> bool:
    """Whether the batch's only image fills placeholders that all lie in the padding.

    LLaMA-Factory adds such an image to a batch of text, so that every rank runs the vision tower.
    """
    count = int(hidden_placeholders.sum())
    if len(shapes) != 1 or not count:
        return False
    patches = math.prod(shapes[0].tolist())
    merge = inputs.model_config.spatial_merge_size or max(1, math.isqrt(patches // count))
    return patches == count * merge**2
