"""The dumps of transformers, TRL and Megatron."""

from dataclasses import replace

from seqviz.batch import Traits
from seqviz.inputs.dumps.keys import Clues, Convention
from seqviz.inputs.dumps.rows import ROW_ANCHORS, ROW_ROLES, read_rows


def _is_megatron(clues: Clues) -> bool:
    facts, names = clues.facts, clues.names
    if clues.says("megatron") or "nemo" in facts.framework:
        return True
    if facts.framework or facts.label_convention == "shifted-by-model":
        return False
    if "input_ids" not in names and "tokens" in names:
        return True
    return (
        {"labels", "loss_mask"} <= names and "cu_seqlens" in clues.filling(ROW_ROLES) and "cu_seq_lens_q" not in names
    )


TRANSFORMERS = Convention(
    name="transformers",
    title="transformers or TRL",
    rank=100,
    recognises=lambda clues: True,
    roles=ROW_ROLES,
    anchors=ROW_ANCHORS,
    traits=Traits(trains_on_ids=True, counts_positions=True),
    read=read_rows,
)
MEGATRON = replace(
    TRANSFORMERS,
    name="megatron",
    title="Megatron",
    rank=60,
    recognises=_is_megatron,
    traits=Traits(trains_on_ids=True, pre_shifted=True, true_blocks=True, thd=True),
)
