"""The functions and records of NVIDIA Cosmos's sequence packer and attention runtime, under Cosmos's names.

Start with `pack_input_sequence`, which packs captions and latents. `factored_from_joint_sequence` and
`joint_from_joint_sequence` make the packs that attention layers pass around, which the `get_*`, `set_*` and `from_*`
functions read and change. docs/systems/cosmos.md describes them all, and says where they differ from Cosmos.
"""

from seqviz.systems.bagel.flat_ids import get_flattened_position_ids_extrapolate, get_flattened_position_ids_interpolate
from seqviz.systems.cosmos.attention.buckets import HighWaterMarks
from seqviz.systems.cosmos.attention.metadata import (
    generate_natten_metadata,
    generate_temporal_causal_natten_metadata,
    verify_natten_parameter_list,
)
from seqviz.systems.cosmos.attention.pack_access import (
    from_joint,
    from_mode_splits,
    from_und_gen_splits,
    get_all_seq,
    get_causal_seq,
    get_device_and_dtype,
    get_full_only_seq,
    get_gen_position_ids,
    get_gen_seq,
    get_und_position_ids,
    get_und_seq,
    set_all_seq,
    set_gen_seq,
    set_und_seq,
    zeros_like,
)
from seqviz.systems.cosmos.attention.packs import (
    factored_from_joint_sequence,
    joint_from_joint_sequence,
    shard_pack,
    shard_position_ids,
)
from seqviz.systems.cosmos.packing.helpers import (
    add_special_tokens,
    build_sequence_plans_from_data_batch,
    compute_text_split_length,
    create_sparse_mask,
    prepare_attention_mask_per_sample,
)
from seqviz.systems.cosmos.packing.latents import pack_input_sequence
from seqviz.systems.cosmos.packing.records import GenerationDataClean, SequencePlan
from seqviz.systems.cosmos.packing.sequence import ModalityData, PackedSequence

__all__ = [
    "GenerationDataClean",
    "HighWaterMarks",
    "ModalityData",
    "PackedSequence",
    "SequencePlan",
    "add_special_tokens",
    "build_sequence_plans_from_data_batch",
    "compute_text_split_length",
    "create_sparse_mask",
    "factored_from_joint_sequence",
    "from_joint",
    "from_mode_splits",
    "from_und_gen_splits",
    "generate_natten_metadata",
    "generate_temporal_causal_natten_metadata",
    "get_all_seq",
    "get_causal_seq",
    "get_device_and_dtype",
    "get_flattened_position_ids_extrapolate",
    "get_flattened_position_ids_interpolate",
    "get_full_only_seq",
    "get_gen_position_ids",
    "get_gen_seq",
    "get_und_position_ids",
    "get_und_seq",
    "joint_from_joint_sequence",
    "pack_input_sequence",
    "prepare_attention_mask_per_sample",
    "set_all_seq",
    "set_gen_seq",
    "set_und_seq",
    "shard_pack",
    "shard_position_ids",
    "verify_natten_parameter_list",
    "zeros_like",
]
