"""Images and videos.

Their placeholders, and their three rows of positions.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import AbsentError, Case, LackingError
from seqviz.checks.rule import Hit, invariant, rule
from seqviz.core.layout import Modality
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.view import Media
from seqviz.core.run_lengths import Ints, offsets
from seqviz.formats.dumps.columns import IMAGE, KEY_PREFIXES, VIDEO

COUNT = "image-token-count-mismatch"
# Models that take grids of patches, but one row of positions.
_FLAT_MODELS = ("llava", "gemma", "paligemma", "idefics", "smolvlm", "internvl", "pixtral", "mistral", "kimi")


def require_placeholders(case: Case) -> None:
    """Grids are no use until something says which tokens fill them."""
    for kind in (IMAGE, VIDEO):
        if f"{KEY_PREFIXES[kind]}_grid_thw" in case.roles and not any(
            medium.kind is kind for medium in case.claimed_media
        ):
            raise LackingError(f"{KEY_PREFIXES[kind]}_token_id")


@rule("mrope-flat-positions", topic="positions", spoils=("positions",))
def mrope_flat_positions(case: Case) -> Iterator[Hit]:
    """Image tokens have 1D positions, where mRoPE expects time, height and width.

    Needs: `image_token_id` or `mm_token_type_ids`.
    """
    view, model, values = case.view, case.model_config.model_type, case.positions.values
    case.only_with("a model with mRoPE", not case.traits.image_shares_position and not model.startswith(_FLAT_MODELS))
    require_placeholders(case)
    media = [medium for medium in view.media if medium.kind.modality is Modality.VISION and len(medium.indexes)]
    case.only_with("images", media)
    if not (len(values) == 3 or case.traits.needs_grids or any(medium.shapes is not None for medium in media)):
        case.need("model_type")
        raise AbsentError("a model with mRoPE")
    flat = np.zeros(view.length, dtype=bool)
    for medium in media:
        given, item = values[:, medium.indexes], medium.places[0]
        shaped = np.bincount(item, (given != given[0]).any(axis=0)) > 0
        counting = np.bincount(item, given[0] != values[0, medium.firsts]) > 0
        # With one row, Cosmos gives all of a clip one position on purpose.
        if len(values) == 1 and not case.traits.clip_shares_position:
            counting |= np.bincount(item) > 1
        if len(values) == 3 and medium.shapes is not None and medium.fits:
            # A frame of one token has no rows or columns to lose.
            shaped |= (medium.shapes[:, 1:].prod(axis=1) == 1)[: len(shaped)]
        flat[medium.indexes] = (~shaped & counting)[item]
    yield Hit(
        flat,
        lambda at: (
            f"Image tokens have plain 1D positions, at {at}. The patches lose their rows and columns, so the model "
            "sees a line where it was trained on a grid."
        ),
        "Build three rows of positions, as the model's `get_rope_index` does, or leave position_ids to the model.",
    )


@invariant(COUNT, topic="layout", spoils=("positions",))
def image_token_count_mismatch(case: Case) -> Iterator[Hit]:
    """The number of an image's or a video's tokens differs from t × h × w / merge², or from its shape.

    Needs: `spatial_merge_size`.
    """
    merges = not case.traits.splits
    require_placeholders(case)
    case.only_with("a dump's images or clips", case.claimed_media)
    for medium in case.claimed_media:
        if medium.shapes is None:
            if merges and case.traits.needs_grids:
                raise LackingError(f"{medium.kind.label}_grid_thw")
            continue
        if merges:
            case.need("spatial_merge_size")
        wanted, given = int(medium.shapes.prod(axis=1, dtype=float).sum()), len(medium.indexes)
        astray = _misfits(medium) if merges else medium.indexes[: 0 if medium.fits else None]
        if len(astray) or wanted != given:
            yield Hit(
                astray if len(astray) else None,
                f"There are {pluralize(given, f'{medium.kind.label} token')}, and {medium.key} gives {wanted:,}"
                f"{', but in runs of other lengths' if wanted == given else ''}. The model refuses the batch, or "
                "writes features into the wrong tokens.",
                "Give each item t·h·w / merge² placeholders, in the grids' order, and never truncate inside one."
                if merges
                else "Give each item one index for every token of its shape.",
            )


def _misfits(medium: Media) -> Ints:
    """The runs of placeholders that no grid explains. Timestamps may part a video's frames."""
    assert medium.shapes is not None
    runs, frames = medium.run_lens, medium.shapes[:, 0]
    area = medium.shapes[:, 1] * medium.shapes[:, 2]
    by_frame = [np.repeat(area, frames)] if frames.sum() <= len(medium.indexes) else []
    if paired := [sizes for sizes in (frames * area, *by_frame) if len(sizes) == len(runs)]:
        return medium.indexes[np.repeat(runs != paired[0], runs)]
    odd = ~np.isin(np.cumsum(runs), offsets((by_frame or [frames * area])[0]))
    if not medium.fits and not odd.any():
        odd[-1:] = True
    return medium.indexes[np.repeat(odd & (np.cumsum(odd) == 1), runs)]
