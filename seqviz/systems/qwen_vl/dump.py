"""Recognise a Qwen-VL batch: [batch, tokens] tensors, with grids of patches and three or four rows of positions."""

from seqviz.formats.dumps.fields import DumpField
from seqviz.formats.dumps.keys import Convention, ConventionClues
from seqviz.formats.dumps.positions import positions_have_shape_of_ids
from seqviz.formats.dumps.rows import ROW_ANCHORS, ROW_ROLES, read_rows
from seqviz.systems.qwen_vl.presets import TRAITS


def _is_jagged_mrope(tensors: dict[str, DumpField]) -> bool:
    """Whether the rows are uneven, and have three or four positions for each id."""
    positions, ids = tensors["position_ids"], tensors.get("input_ids")
    return ids is not None and positions.lens is not None and positions.size in (3 * ids.size, 4 * ids.size)


def _recognises(clues: ConventionClues) -> bool:
    tensors, model_type = clues.filling(ROW_ROLES), clues.model_config.model_type
    has_mrope = (
        "position_ids" in tensors
        and (tensors["position_ids"].values.ndim == 3 or _is_jagged_mrope(tensors))
        and not positions_have_shape_of_ids(tensors)
    )
    has_grids = "image_grid_thw" in tensors or "video_grid_thw" in tensors
    names_qwen_vl = "qwen" in model_type and ("vl" in model_type or "omni" in model_type)
    return has_mrope or has_grids or names_qwen_vl


QWEN_VL = Convention(
    name="qwen-vl",
    title="Qwen-VL",
    rank=70,
    recognises=_recognises,
    roles=ROW_ROLES,
    anchors=ROW_ANCHORS,
    traits=TRAITS,
    read=read_rows,
)
