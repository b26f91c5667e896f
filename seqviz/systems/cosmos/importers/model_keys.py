"""Tables that map the keys of a model file to the config values that they set.

Both sides are dotted paths. If two keys set the same value, the later one wins. A target that starts with `extras.` has
no place in a config, and is kept beside it in `ModelFile.extras`.
"""

from seqviz.systems.cosmos.schema import Options

# The keys under `model.config` of a Cosmos model file, or under `model` of a fine-tuning file.
COSMOS = {
    **{f"diffusion_expert_config.{name}": f"options.{name}" for name in Options.model_fields},
    "diffusion_expert_config.patch_spatial": "options.latent_patch_size",
    "tokenizer.temporal_compression_factor": "options.temporal_compression_factor",
    "tokenizer.spatial_compression_factor": "model.spatial_compression",
    "state_ch": "model.latent_channels",
    "sound_dim": "model.sound_channels",
    "sound_latent_fps": "model.sound_fps",
    "max_action_dim": "options.action_dim",
    "max_num_tokens_after_packing": "options.max_num_tokens",
    "video_temporal_causal": "options.video_temporal_causal",
    "joint_attn_implementation": "attention.implementation",
    "natten_parameter_list": "attention.natten_parameter_list",
    "parallelism.context_parallel_shard_degree": "attention.cp_world_size",
    "compile.use_cuda_graphs": "attention.pad_for_cuda_graphs",
    "resolution": "extras.resolution",
    "flex_attention.enabled": "extras.multiview",
    "flex_attention.mask.attention_scope": "attention.attention_scope",
    "flex_attention.backend": "extras.flex_backend",
    "lidar_fps": "extras.lidar_fps",
    "lidar_tokenizer.temporal_compression_factor": "options.lidar_temporal_compression_factor",
}

# Read only for the UniAE video tokenizer. Other tokenizers have these keys too, but there they do not affect positions.
UNIAE = {
    "tokenizer.encode_chunk_frames": "extras.uniae_chunk_frames",
    "tokenizer.pad_frames": "options.uniae_pad_frames",
}

DATALOADER = {
    "dataloader_train.max_sequence_length": "options.max_num_tokens",
    "dataloader_train.max_samples_per_batch": "extras.max_samples_per_batch",
}

# The transformer's dimensions, under the names that transformers and Diffusers use.
NETWORK = {
    "num_layers": "model.num_layers",
    "num_hidden_layers": "model.num_layers",
    "num_attention_heads": "model.num_heads",
    "num_key_value_heads": "model.num_kv_heads",
    "attention_head_dim": "model.head_dim",
    "head_dim": "model.head_dim",
    "hidden_size": "model.hidden_size",
    "intermediate_size": "model.mlp_size",
    "rope_theta": "model.rope_theta",
    **{
        f"{section}.{name}": f"model.{name}"
        for section in ("rope_scaling", "rope_parameters")
        for name in ("rope_theta", "mrope_section", "mrope_interleaved")
    },
}

DIFFUSERS = {
    **NETWORK,
    **{name: f"options.{name}" for name in Options.model_fields},
    **{key: target for key, target in COSMOS.items() if "." not in key},
}

# bos_token_id is left out on purpose: Qwen's tokenizer names one, but no Cosmos pack starts with it.
QWEN_TEXT = {**NETWORK, "eos_token_id": "special_tokens.eos_token_id"}

QWEN = {
    "vision_start_token_id": "special_tokens.start_of_generation",
    "vision_end_token_id": "special_tokens.end_of_generation",
    "model_type": "extras.model_type",
    "image_token_id": "extras.image_token_id",
    "video_token_id": "extras.video_token_id",
    "vision_config.patch_size": "extras.patch_size",
    "vision_config.spatial_merge_size": "extras.spatial_merge_size",
    "vision_config.temporal_patch_size": "extras.temporal_patch_size",
    "vision_config.tokens_per_second": "extras.tokens_per_second",
}
