"""Tiny diffusers transformers with random weights, each with the arguments of one call.

`build("FluxTransformer2DModel")` gives `(model, arguments)`. Every batch has two samples, a caption of 7 tokens of
which the first sample's last 3 are padding, and latents of 2 frames, 2 rows and 3 columns of tokens (or one frame).
"""

import inspect

import torch

ROWS, CAPTION, REAL = 2, 7, 4
FRAMES, HEIGHT, WIDTH = 2, 2, 3
HEAD, HEADS, TEXT, CHANNELS = 16, 2, 12, 4
HIDDEN = HEAD * HEADS

# A constructor's parameter gets the value of the first line that names it.
_SIZES = {
    1: """num_single_layers num_refiner_layers n_refiner_layers num_single_dit_layers num_mmdit_layers
        num_text_blocks num_layerwise_text_blocks num_refiner_text_blocks perceiver_num_layers approximator_layers
        num_audio_blocks""",
    2: """num_layers n_layers num_hidden_layers depth dit_depth num_visual_blocks mmdit_layers num_attention_heads
        n_heads n_kv_heads num_kv_heads num_key_value_heads num_key_value_attention_heads num_heads dit_heads
        num_cross_attention_heads audio_num_attention_heads text_num_attention_heads text_num_key_value_heads""",
    HEAD: "attention_head_dim head_dim cross_attention_head_dim audio_attention_head_dim d_kv",
    HIDDEN: """hidden_size dim model_dim embed_dim dit_dim d_model caption_projection_dim intermediate_size ffn_dim
        ff_dim ffn_hidden_size time_embed_dim time_dim freq_dim adaln_lora_dim cross_attention_dim
        audio_cross_attention_dim multiple_of ff_inner_dim text_intermediate_size adaln_dim time_embed_hidden_dim
        d_ff moe_intermediate_dim approximator_hidden_dim condition_dim""",
    TEXT: """text_dim text_embed_dim joint_attention_dim caption_channels cap_feat_dim context_in_dim text_in_dim
        in_text_dim pooled_projection_dim in_text_dim2 dit_text_dim text_embed_2_dim image_embed_dim
        llm_features_dim text_emb_dim cond_token_dim global_cond_dim text_encoder_dim""",
    CHANNELS: """in_channels out_channels in_visual_dim out_visual_dim latent_dim io_channels audio_in_channels
        audio_out_channels cond_in_channels input_dims""",
    (4, 6, 6): "axes_dims_rope rope_axes_dim axes_dims axes_dim_rope rope_dim_list rope_dim",
}
_SIZE_OF = {name: size for size, names in _SIZES.items() for name in names.split()}


def randn(*shape):
    return torch.randn(ROWS, *shape)


def caption_mask(dtype=torch.bool):
    return (torch.arange(CAPTION) < torch.tensor([[REAL], [CAPTION]])).to(dtype)


def video(channels=CHANNELS, patch=2):
    return randn(channels, FRAMES, HEIGHT * patch, WIDTH * patch)


def image(channels=CHANNELS, patch=2):
    return randn(channels, HEIGHT * patch, WIDTH * patch)


def flat(frames=1):
    return randn(frames * HEIGHT * WIDTH, CHANNELS)


def grid_ids(axes=3, frames=1):
    """[tokens, axes]: frame, row and column, and zeros on any further axis."""
    ids = torch.cartesian_prod(torch.arange(frames), torch.arange(HEIGHT), torch.arange(WIDTH)).float()
    return torch.nn.functional.pad(ids, (0, axes - 3))


def _flux(axes=3, **more):
    return {"hidden_states": flat(), "img_ids": grid_ids(axes), "txt_ids": torch.zeros(CAPTION, axes), **more}


def _rotary_tables(frames=FRAMES):
    from diffusers.models.embeddings import get_3d_rotary_pos_embed

    return get_3d_rotary_pos_embed(HEAD, ((0, 0), (HEIGHT, WIDTH)), (HEIGHT, WIDTH), frames)


def _sizes_of_the_image():
    return {name: torch.full((ROWS, 2), 8.0) for name in ("original_size", "target_size", "crop_coords")}


def _joint_positions():
    """[tokens, 3] for a caption and then one frame."""
    return torch.cat([torch.arange(CAPTION)[:, None].expand(-1, 3), grid_ids().long() + CAPTION])


def _cosmos3():
    tokens = FRAMES * HEIGHT * WIDTH
    clip = grid_ids(frames=FRAMES).long().T + torch.tensor([[15_000 + CAPTION], [0], [0]])
    places = torch.arange(CAPTION, CAPTION + tokens)
    return {
        "input_ids": torch.arange(3, 3 + CAPTION),
        "text_indexes": torch.arange(CAPTION),
        "position_ids": torch.cat([torch.arange(CAPTION).expand(3, -1), clip], 1),
        "und_len": CAPTION,
        "sequence_length": CAPTION + tokens,
        "vision_tokens": [video()[:1]],
        "vision_token_shapes": [(FRAMES, HEIGHT, WIDTH)],
        "vision_sequence_indexes": places,
        "vision_mse_loss_indexes": places,
        "vision_timesteps": torch.full((tokens,), 500.0),
        "vision_noisy_frame_indexes": [torch.arange(FRAMES)],
    }


def _minimax_h3(audio):
    tokens = CAPTION + HEIGHT * WIDTH + audio
    tags = torch.tensor([1] * CAPTION + [0] * (HEIGHT * WIDTH) + [2] * audio)
    places = torch.arange(tokens)
    arguments = {
        "hidden_states": randn(HEIGHT * WIDTH, CHANNELS * 4),
        "timestep": torch.tensor([0.5]),
        "timestep_indices": torch.zeros(tokens, dtype=torch.long),
        "token_tags": tags,
        "position_ids": torch.cat([_joint_positions(), torch.zeros(audio, 3)]).float(),
        "text_indices": places[tags == 1],
    }
    if not audio:
        return arguments | {"image_indices": places[tags == 0], "pdd_step_index": 0}
    sound = {"audio_hidden_states": randn(audio, CHANNELS), "audio_indices": places[tags == 2]}
    return arguments | sound | {"video_indices": places[tags == 0]}


_ADA_SINGLE = {"norm_type": "ada_norm_single", "patch_size": 2, "sample_size": 4}
_WAN = {}, lambda: {"hidden_states": video()}
_FOUR_AXES = {"axes_dims_rope": (4, 4, 4, 4)}
_COGVIDEO = {"use_rotary_positional_embeddings": True, "max_text_seq_length": CAPTION}
_QWEN_SHAPES = [[(1, HEIGHT, WIDTH)]] * ROWS

# For each class: what its constructor needs beyond the sizes above, and the arguments beyond the usual ones.
RECIPES = {
    "AceStepTransformer1DModel": (
        {"in_channels": 8, "audio_acoustic_hidden_dim": 4, "sliding_window": 2, "encoder_hidden_size": TEXT},
        lambda: {"hidden_states": randn(12, 4), "context_latents": randn(12, 4), "timestep_r": torch.zeros(ROWS)},
    ),
    "AllegroTransformer3DModel": (
        {"sample_height": 4, "sample_width": 6, "sample_frames": 2},
        lambda: {"hidden_states": video()},
    ),
    "AnyFlowTransformer3DModel": (
        {},
        lambda: {"hidden_states": video().transpose(1, 2), "timestep": randn(FRAMES), "r_timestep": randn(FRAMES)},
    ),
    "AuraFlowTransformer2DModel": ({"sample_size": 8, "pos_embed_max_size": 16}, lambda: {"hidden_states": image()}),
    "BriaFiboTransformer2DModel": (
        {"pooled_projection_dim": None},
        lambda: _flux(text_encoder_layers=[randn(CAPTION, TEXT) for _ in range(3)], pooled_projections=None),
    ),
    "BriaTransformer2DModel": ({"axes_dims_rope": [4, 6, 6]}, _flux),
    "ChromaTransformer2DModel": (
        {"approximator_num_channels": 8},
        lambda: _flux(attention_mask=torch.nn.functional.pad(caption_mask(), (0, HEIGHT * WIDTH), value=True)),
    ),
    # It cuts its rotary table between the axes only if a head's size is 0 to 2 above a multiple of 6, as 128 is.
    "ChronoEditTransformer3DModel": ({"attention_head_dim": 24}, _WAN[1]),
    "CogVideoXTransformer3DModel": (
        _COGVIDEO,
        lambda: {"hidden_states": video().transpose(1, 2), "image_rotary_emb": _rotary_tables()},
    ),
    "CogView3PlusTransformer2DModel": ({}, lambda: {"hidden_states": image(), **_sizes_of_the_image()}),
    "CogView4Transformer2DModel": (
        {"rope_axes_dim": (8, 8)},
        lambda: {"hidden_states": image(), "attention_mask": caption_mask(torch.float32), **_sizes_of_the_image()},
    ),
    "ConsisIDTransformer3DModel": (
        _COGVIDEO,
        lambda: {"hidden_states": video().transpose(1, 2), "image_rotary_emb": _rotary_tables()},
    ),
    "Cosmos3OmniTransformer": (
        {"latent_channel": CHANNELS, "patch_latent_dim": 16, "vocab_size": 32, "rope_axes_dim": (4, 2, 2)},
        _cosmos3,
    ),
    "CosmosTransformer3DModel": (
        {"max_size": (4, 8, 8), "concat_padding_mask": False},
        lambda: {"hidden_states": video(), "attention_mask": caption_mask()},
    ),
    "DiTTransformer2DModel": (
        {"sample_size": 4},
        lambda: {"hidden_states": randn(CHANNELS, 4, 4), "class_labels": torch.tensor([1, 2])},
    ),
    "DreamLiteTransformer2DModel": (
        {"norm_num_groups": 2, "cross_attention_dim": TEXT},
        lambda: {"hidden_states": image(patch=1)},
    ),
    "DualTransformer2DModel": (
        {"norm_num_groups": 2, "cross_attention_dim": TEXT},
        lambda: {"hidden_states": image(patch=1), "encoder_hidden_states": randn(77 + 257, TEXT)},
    ),
    "EasyAnimateTransformer3DModel": ({"patch_size": 2}, lambda: {"hidden_states": video()}),
    "ErnieImageTransformer2DModel": (
        {},
        lambda: {
            "hidden_states": image(patch=1),
            "text_bth": randn(CAPTION, TEXT),
            "text_lens": caption_mask().sum(1),
        },
    ),
    "Flux2Transformer2DModel": (_FOUR_AXES, lambda: _flux(4, guidance=torch.ones(ROWS))),
    "Flux3Transformer2DModel": (_FOUR_AXES, lambda: _flux(4)),
    "FluxTransformer2DModel": ({}, _flux),
    "GlmImageTransformer2DModel": (
        {"prior_vq_quantizer_codebook_size": 8},
        lambda: {
            "hidden_states": image(),
            "prior_token_id": torch.randint(8, (ROWS, HEIGHT * WIDTH)),
            "prior_token_drop": torch.zeros(ROWS, HEIGHT * WIDTH, dtype=torch.bool),
            **_sizes_of_the_image(),
        },
    ),
    "HeliosTransformer3DModel": (
        {},
        lambda: {"hidden_states": video(), "indices_hidden_states": torch.arange(FRAMES).expand(ROWS, -1)},
    ),
    "HiDreamImageTransformer2DModel": (
        {
            "patch_size": 2,
            "caption_channels": [TEXT, TEXT],
            "axes_dims_rope": (4, 6, 6),
            "max_resolution": (4, 4),
            "llama_layers": (0, 1, 1),
        },
        lambda: {
            "hidden_states": randn(CHANNELS, 4, 4),
            "timesteps": torch.ones(ROWS),
            "encoder_hidden_states_t5": randn(CAPTION, TEXT),
            "encoder_hidden_states_llama3": torch.randn(2, ROWS, 5, TEXT),
            "pooled_embeds": randn(TEXT),
        },
    ),
    "HunyuanDiT2DModel": (
        {
            "patch_size": 2,
            "sample_size": 4,
            "cross_attention_dim": TEXT,
            "cross_attention_dim_t5": 16,
            "text_len": CAPTION,
            "text_len_t5": 5,
            "use_style_cond_and_image_meta_size": False,
        },
        lambda: {
            "hidden_states": randn(CHANNELS, 4, 4),
            "text_embedding_mask": caption_mask(),
            "encoder_hidden_states_t5": randn(5, 16),
            "text_embedding_mask_t5": torch.ones(ROWS, 5),
        },
    ),
    "HunyuanImageTransformer2DModel": (
        {"rope_axes_dim": (8, 8), "text_embed_2_dim": None},
        lambda: {"hidden_states": image(patch=1)},
    ),
    "HunyuanVideo15Transformer3DModel": (
        {},
        lambda: {
            "hidden_states": video(patch=1),
            "encoder_hidden_states_2": randn(3, TEXT),
            "encoder_attention_mask_2": torch.ones(ROWS, 3),
            "image_embeds": randn(2, TEXT),
        },
    ),
    "HunyuanVideoFramepackTransformer3DModel": (
        {"guidance_embeds": False, "has_clean_x_embedder": True, "has_image_proj": True, "image_proj_dim": TEXT},
        lambda: {
            "hidden_states": video(),
            "image_embeds": randn(2, TEXT),
            "indices_latents": torch.arange(1, 1 + FRAMES),
            "latents_clean": video()[:, :, :1],
            "indices_latents_clean": torch.arange(1),
            "latents_history_2x": video(),
            "indices_latents_history_2x": torch.arange(FRAMES),
            "latents_history_4x": video(),
            "indices_latents_history_4x": torch.arange(FRAMES),
        },
    ),
    "HunyuanVideoTransformer3DModel": ({"guidance_embeds": False}, lambda: {"hidden_states": video()}),
    "JoyImageEditTransformer3DModel": _WAN,
    "Kandinsky5Transformer3DModel": (
        {},
        lambda: {
            "hidden_states": video().movedim(1, -1),
            "visual_rope_pos": [torch.arange(size) for size in (FRAMES, HEIGHT, WIDTH)],
            "text_rope_pos": torch.arange(CAPTION),
        },
    ),
    "Kandinsky6Transformer3DModel": ({"visual_cond": False}, lambda: {"hidden_states": video().movedim(1, -1)}),
    "Krea2Transformer2DModel": (
        {"text_hidden_dim": HIDDEN, "num_text_layers": 3},
        lambda: {
            "hidden_states": flat(),
            "encoder_hidden_states": randn(CAPTION, 3, HIDDEN),
            "position_ids": _joint_positions(),
        },
    ),
    "LTX2VideoTransformer3DModel": (
        {},
        lambda: {
            "hidden_states": flat(FRAMES),
            "audio_hidden_states": randn(5, CHANNELS),
            "audio_encoder_hidden_states": randn(CAPTION, TEXT),
            "audio_encoder_attention_mask": caption_mask(),
            "num_frames": FRAMES,
            "height": HEIGHT,
            "width": WIDTH,
            "audio_num_frames": 5,
        },
    ),
    "LTXVideoTransformer3DModel": (
        {},
        lambda: {"hidden_states": flat(FRAMES), "num_frames": FRAMES, "height": HEIGHT, "width": WIDTH},
    ),
    "LatteTransformer3DModel": (
        {**_ADA_SINGLE, "video_length": FRAMES},
        lambda: {"hidden_states": video(), "encoder_attention_mask": None},
    ),
    "LongCatAudioDiTTransformer": ({}, lambda: {"hidden_states": randn(12, CHANNELS)}),
    "LongCatImageTransformer2DModel": ({}, _flux),
    "Lumina2Transformer2DModel": ({}, lambda: {"hidden_states": image()}),
    "LuminaNextDiT2DModel": (
        {},
        lambda: {
            "hidden_states": image(),
            "encoder_hidden_states": randn(CAPTION, HIDDEN),
            "encoder_mask": caption_mask(),
            "image_rotary_emb": torch.ones(8, 8, HEAD // 2, dtype=torch.complex64),
            "cross_attention_kwargs": {},
        },
    ),
    "MiniMaxH3ImageTransformer2DModel": ({"rope_freq_dim": 2}, lambda: _minimax_h3(0)),
    "MiniMaxH3Transformer3DModel": ({"rope_freq_dim": 2}, lambda: _minimax_h3(3)),
    "MiniMaxMusic3RVQDepthDecoder": ({}, lambda: {"inputs_embeds": randn(5, HIDDEN)}),
    "MiniMaxMusic3Transformer1DModel": (
        {"rotary_dim": 8},
        lambda: {"hidden_states": randn(CHANNELS, 12), "encoder_hidden_states": randn(12, HIDDEN)},
    ),
    "MochiTransformer3DModel": (
        {"pooled_projection_dim": HIDDEN, "text_embed_dim": 16},
        lambda: {"hidden_states": video(), "encoder_hidden_states": randn(CAPTION, 16)},
    ),
    "MotifVideoTransformer3DModel": ({"image_embed_dim": None}, lambda: {"hidden_states": video()}),
    "NucleusMoEImageTransformer2DModel": (
        {"num_experts": 4, "capacity_factors": 2.0, "num_layers": 5},
        lambda: {"hidden_states": flat(), "img_shapes": (1, HEIGHT, WIDTH)},
    ),
    "OvisImageTransformer2DModel": ({}, _flux),
    "PAN2Transformer3DModel": _WAN,
    "PRXTransformer2DModel": (
        {"axes_dim": [8, 8]},
        lambda: {"hidden_states": image(), "attention_mask": caption_mask()},
    ),
    "PixArtTransformer2DModel": ({"sample_size": 4}, lambda: {"hidden_states": image()}),
    "PriorTransformer": (
        {"embedding_dim": TEXT, "num_embeddings": CAPTION},
        lambda: {"hidden_states": randn(TEXT), "proj_embedding": randn(TEXT), "attention_mask": caption_mask()},
    ),
    "QwenImageTransformer2DModel": ({}, lambda: {"hidden_states": flat(), "img_shapes": _QWEN_SHAPES}),
    "SD3Transformer2DModel": ({}, lambda: {"hidden_states": image()}),
    "SanaTransformer2DModel": ({}, lambda: {"hidden_states": image(patch=1)}),
    "SanaVideoTransformer3DModel": _WAN,
    "SkyReelsV2Transformer3DModel": _WAN,
    "StableAudio3DiTModel": (
        {"num_memory_tokens": 2, "embed_dim": 128},
        lambda: {"hidden_states": randn(CHANNELS, 12), "global_hidden_states": randn(TEXT)},
    ),
    "StableAudioDiTModel": (
        {"global_states_input_dim": TEXT, "cross_attention_input_dim": TEXT},
        lambda: {"hidden_states": randn(CHANNELS, 12), "global_hidden_states": randn(1, TEXT)},
    ),
    "T5FilmDecoder": (
        {"targets_length": 12},
        lambda: {
            "encodings_and_masks": [(randn(CAPTION, HIDDEN), caption_mask(torch.float32))],
            "decoder_input_tokens": randn(12, CHANNELS),
            "decoder_noise_time": torch.ones(ROWS),
        },
    ),
    "Transformer2DModel": (
        {"norm_num_groups": 2, "cross_attention_dim": TEXT},
        lambda: {"hidden_states": image(patch=1)},
    ),
    "TransformerTemporalModel": (
        {"norm_num_groups": 2, "cross_attention_dim": None},
        lambda: {"hidden_states": torch.randn(4, CHANNELS, 2, 3), "encoder_hidden_states": None, "num_frames": 2},
    ),
    "WanTransformer3DModel": _WAN,
    "WanVACETransformer3DModel": (
        {"vace_layers": [0], "vace_in_channels": 6},
        lambda: {"hidden_states": video(), "control_hidden_states": video(6)},
    ),
    "ZImageTransformer2DModel": (
        {"axes_lens": [128, 32, 32]},
        lambda: {
            "x": list(video()[:, :, :1]),
            "t": torch.ones(ROWS),
            "cap_feats": [torch.randn(REAL, TEXT), torch.randn(CAPTION, TEXT)],
        },
    ),
}


def build(name, **config):
    """The model in evaluation mode, and its keyword arguments. `config` overrides the constructor's."""
    from diffusers.models import transformers

    torch.manual_seed(0)
    model_class = getattr(transformers, name)
    special, make_arguments = RECIPES[name]
    sizes = {key: _SIZE_OF[key] for key in inspect.signature(model_class.__init__).parameters if key in _SIZE_OF}
    model = model_class(**sizes | special | config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            # Some weights start as zeros or are left unset, and would carry no gradient.
            if not parameter.any() or not parameter.abs().max() < 100:
                parameter.normal_(std=0.1)
    usual = {
        "encoder_hidden_states": randn(CAPTION, TEXT),
        "encoder_attention_mask": caption_mask(),
        "encoder_hidden_states_mask": caption_mask(),
        "pooled_projections": randn(TEXT),
        "timestep": torch.ones(ROWS, dtype=torch.long if name.startswith(("DiT", "Prior")) else None),
    }
    parameters = inspect.signature(model.forward).parameters
    return model, {key: value for key, value in (usual | make_arguments()).items() if key in parameters}
