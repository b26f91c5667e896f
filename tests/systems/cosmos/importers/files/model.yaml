model:
  _target_: example.models.WorldModel
  config:
    compile:
      use_cuda_graphs: true
    diffusion_expert_config:
      base_fps: 30
      enable_fps_modulation: true
      patch_spatial: 4
      unified_3d_mrope_reset_spatial_ids: false
      unified_3d_mrope_temporal_modality_margin: 500
    joint_attn_implementation: two_way
    max_action_dim: 24
    max_num_tokens_after_packing: 9000
    natten_parameter_list: null
    parallelism:
      context_parallel_shard_degree: 2
    resolution: '256'
    sound_latent_fps: 50
    tokenizer:
      spatial_compression_factor: 8
      temporal_compression_factor: 8
      vae_path: ${oc.env:VAE_PATH}
    video_temporal_causal: false
