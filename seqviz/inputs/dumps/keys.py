"""Which convention a dump follows, and what each of its keys means."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from seqviz.config.fields import nearest
from seqviz.errors import SeqvizError
from seqviz.inputs.dumps.facts import Convention, Facts
from seqviz.inputs.dumps.fields import Dump, Field
from seqviz.runs import Ints

UNUSED = "unused"
TITLES: dict[Convention, str] = {
    "transformers": "transformers or TRL",
    "qwen-vl": "Qwen-VL",
    "megatron": "Megatron",
    "cosmos": "Cosmos",
    "bagel": "BAGEL",
    "higgs-audio": "Higgs-Audio",
    "fastdeploy": "FastDeploy",
    "splits": "plain splits",
}

# Each role with the other keys that fill it. The role's own name comes first, unless it is listed later.
_ROWS = {
    "input_ids": ("tokens", "token_ids", "input_tokens"),
    "labels": ("label_ids", "target_ids", "targets"),
    "shift_labels": (),
    "loss_mask": ("loss_masks", "completion_mask", "assistant_masks"),
    "position_ids": ("positions", "input_pos"),
    "cache_position": (),
    "attention_mask": ("attn_mask", "input_mask"),
    "seq_idx": ("document_ids", "doc_ids", "sequence_id"),
    # Where Megatron has both, the padded offsets are the ones that index the row.
    "cu_seqlens": (
        *("cu_seqlens_padded", "cu_seqlens_q_padded", "cu_seq_lens_q"),
        *("cu_seqlens", "cu_seqlens_q", "cu_seq_lens"),
    ),
    "cu_seqlens_k": ("cu_seqlens_kv_padded", "cu_seq_lens_k", "cu_seqlens_k", "cu_seqlens_kv"),
    "max_seqlen": ("max_length_q", "max_seqlen_q"),
    "max_seqlen_k": ("max_length_k", "max_seqlen_kv"),
    "row_offsets": (),
    **dict.fromkeys(("mm_token_type_ids", "image_grid_thw", "video_grid_thw"), ()),
    "second_per_grid_ts": ("video_second_per_grid",),
}
_AUDIO = dict.fromkeys(
    (
        *("audio_out_ids", "audio_out_ids_start", "audio_out_ids_start_group_loc", "label_audio_ids"),
        *("audio_in_ids", "audio_in_ids_start", "reward", "group_id"),
    ),
    (),
)
_PACKED = {
    **dict.fromkeys(("sequence_length", "sample_lens", "split_lens", "attn_modes", "attention_mask"), ()),
    **{role: (f"packed_{role}",) for role in ("position_ids", "text_ids", "text_indexes", "label_ids")},
    **dict.fromkeys(("ce_loss_indexes", "ce_loss_weights"), ()),
}
_COSMOS = {
    **{
        f"{stream}.{part}": ()
        for stream in ("vision", "action", "sound")
        for part in ("sequence_indexes", "mse_loss_indexes", "timesteps", "token_shapes", "condition_mask")
    },
    **dict.fromkeys(("null_action_supertokens", "num_action_tokens_per_supertoken"), ()),
}
_BAGEL = {
    **{
        role: (f"packed_{role}",)
        for role in ("vit_token_indexes", "vit_position_ids", "vae_token_indexes", "latent_position_ids", "timesteps")
    },
    **dict.fromkeys(("vit_token_seqlens", "patchified_vae_latent_shapes", "mse_loss_indexes"), ()),
}
_FASTDEPLOY = {
    "seq_lens": ("seq_lens_this_time",),
    "max_seq_len": ("max_len",),
    "cu_seqlens_q": ("cu_seqlens",),
    **dict.fromkeys(("cum_offsets", "token_num", "input_ids", "draft_tokens", "seq_lens_encoder"), ()),
    **dict.fromkeys(("cum_offsets_out", "padding_offset", "batch_id_per_token", "cu_seqlens_k"), ()),
    **dict.fromkeys(("x_remove_padding", "position_ids"), ()),
}
_SHARED = {"input_ids", "position_ids", "cu_seqlens_q", "cu_seqlens_k"}  # with batches of rows
ROLES: dict[Convention, Mapping[str, tuple[str, ...]]] = {
    "transformers": _ROWS,
    "qwen-vl": _ROWS,
    "megatron": _ROWS,
    "higgs-audio": _ROWS | _AUDIO,
    "cosmos": _PACKED | _COSMOS,
    "bagel": _PACKED | _BAGEL,
    "splits": _PACKED,
    "fastdeploy": _FASTDEPLOY,
}
# A list under one of these names makes a JSON file a dump.
ANCHORS = frozenset(
    {"input_ids", "position_ids", "attention_mask", "sample_lens", "split_lens", "audio_out_ids", "audio_in_ids"}
    | {"seq_lens", "seq_lens_this_time", "seq_idx", *_ROWS["input_ids"], *_ROWS["cu_seqlens"]}
)


@dataclass(frozen=True, eq=False)
class Reading:
    """A dump's fields by role."""

    dump: Dump
    facts: Facts
    convention: Convention
    roles: Mapping[str, Field]
    notes: dict[str, str] = field(default_factory=dict)  # by key: how it was read, where that took a decision

    def __contains__(self, role: str) -> bool:
        return role in self.roles

    def __getitem__(self, role: str) -> Field:
        return self.roles[role]

    def flat(self, role: str) -> Ints | None:
        return self.roles[role].whole.ravel() if role in self.roles else None

    def number(self, role: str) -> int | None:
        if (values := self.flat(role)) is None:
            return None
        if len(values) != 1:
            raise SeqvizError(f"{self[role].key}: there are {len(values):,} values. Give one number.")
        return int(values[0])

    def note(self, role: str, text: str) -> None:
        self.notes[self[role].key] = text


def read_keys(dump: Dump, facts: Facts) -> Reading:
    convention = facts.convention or _convention(dump, facts)
    return Reading(dump, facts, convention, _roles(dump, facts, ROLES[convention]))


def _roles(dump: Dump, facts: Facts, roles: Mapping[str, tuple[str, ...]]) -> dict[str, Field]:
    """A key may stand inside maps, as in `packed_seq_params.cu_seqlens_q`; the shallowest wins."""
    named: dict[str, Field] = {}
    for key in sorted(dump.fields.keys() - facts.keys.keys(), key=lambda key: (key.count("."), key)):
        parts = key.strip().lower().split(".")
        if parts[0] != "context":
            for name in (parts[-1], ".".join(parts[-2:])):
                named.setdefault(name, dump.fields[key])
    found = {}
    for role, others in roles.items():
        if names := [name for name in (others if role in others else (role, *others)) if name in named]:
            found[role] = named[names[0]]
    every_role = {role for each in ROLES.values() for role in each} | {UNUSED}
    for key, role in facts.keys.items():
        if role not in every_role:
            raise SeqvizError(
                f"context: keys.{key}: there is no such role. Did you mean `{nearest(role, every_role)}`?"
            )
        if key in dump.fields and role in roles:
            found[role] = dump.fields[key]
    return found


def _convention(dump: Dump, facts: Facts) -> Convention:
    rows, packed, requests = (_roles(dump, facts, each) for each in (_ROWS, _PACKED, _FASTDEPLOY))
    said = f"{facts.framework} {facts.model_type}"
    names = {key.lower().rpartition(".")[2] for key in dump.fields}
    if "seq_lens" in requests and (len(requests.keys() - _SHARED) > 1 or "fastdeploy" in said):
        return "fastdeploy"
    if packed.keys() & {"sample_lens", "split_lens"} and "input_ids" not in names:
        if "bagel" in said or _roles(dump, facts, _BAGEL).keys() - {"mse_loss_indexes", "timesteps"}:
            return "bagel"
        if "packed_text_ids" in names:
            return "bagel"
        return "cosmos" if "text_indexes" in packed or _roles(dump, facts, _COSMOS) else "splits"
    if _roles(dump, facts, _AUDIO).keys() & {"audio_out_ids", "audio_in_ids"}:
        return "higgs-audio"
    unsaid = not facts.framework and facts.label_convention != "shifted-by-model"
    if "megatron" in said or "nemo" in facts.framework or (unsaid and _is_megatron(rows, names)):
        return "megatron"
    three_rows = "position_ids" in rows and rows["position_ids"].values.ndim == 3
    if three_rows or rows.keys() & {"image_grid_thw", "video_grid_thw"} or is_qwen_vl(facts):
        return "qwen-vl"
    return "transformers"


def _is_megatron(rows: Mapping[str, Any], names: set[str]) -> bool:
    if "input_ids" not in names and "tokens" in names:
        return True
    return {"labels", "loss_mask"} <= names and "cu_seqlens" in rows and "cu_seq_lens_q" not in names


def is_qwen_vl(facts: Facts) -> bool:
    return "qwen" in facts.model_type and ("vl" in facts.model_type or "omni" in facts.model_type)
