"""Qwen-VL's dumps: rows, with grids of patches and three or four rows of positions."""

from seqviz.formats.dumps.keys import Clues, Convention
from seqviz.formats.dumps.positions import is_like_ids
from seqviz.formats.dumps.rows import ROW_ANCHORS, ROW_ROLES, read_rows
from seqviz.systems.qwen_vl.presets import TRAITS


def _recognises(clues: Clues) -> bool:
    rows, model = clues.filling(ROW_ROLES), clues.model_config.model_type
    three_rows = "position_ids" in rows and rows["position_ids"].values.ndim == 3 and not is_like_ids(rows)
    named = "qwen" in model and ("vl" in model or "omni" in model)
    return three_rows or named or bool(rows.keys() & {"image_grid_thw", "video_grid_thw"})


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
