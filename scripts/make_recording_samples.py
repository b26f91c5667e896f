"""Write the recordings in samples/ anew, from tiny models with random weights. It needs diffusers and transformers."""

import json
from typing import Any

import torch
from diffusers import Cosmos3OmniTransformer, FluxPipeline, FluxTransformer2DModel, WanTransformer3DModel
from diffusers.pipelines.cosmos import pipeline_cosmos3_omni
from torch import nn
from transformers import Gemma3ForCausalLM, Gemma3TextConfig

import seqviz
from seqviz.ui.resources import SAMPLES_FOLDER

# The clip of the Cosmos3 recording, as a seqviz config. At 20 frames a second, its times are no whole numbers.
CAPTION = [32, 28_201, 72_340, 264, 31_083, 8_592]
FRAMES, HEIGHT, WIDTH, FPS = 3, 3, 4, 20
COSMOS3_CLIP = {
    "preset": "cosmos3-nano",
    "samples": [{"text": {"ids": CAPTION}, "vision": {"latent": [FRAMES, 2 * HEIGHT, 2 * WIDTH], "fps": FPS}}],
}
END_OF_TEXT, START_OF_GENERATION = 151_645, 151_652


def cosmos3() -> tuple[nn.Module, dict[str, Any]]:
    """Return a Cosmos3 and the arguments of one denoising step, with positions from diffusers' own pipeline."""
    model: Any = Cosmos3OmniTransformer(
        head_dim=24,
        hidden_size=16,
        intermediate_size=16,
        latent_channel=4,
        patch_latent_dim=16,
        num_attention_heads=2,
        num_key_value_heads=1,
        num_hidden_layers=2,
        rope_axes_dim=(4, 4, 4),
    )
    ids = torch.tensor([*CAPTION, END_OF_TEXT, START_OF_GENERATION])
    text_positions, after_text = pipeline_cosmos3_omni.get_3d_mrope_ids_text_tokens(len(ids), 0, True)
    start = after_text + model.config.unified_3d_mrope_temporal_modality_margin
    clip_positions, _ = pipeline_cosmos3_omni.get_3d_mrope_ids_vae_tokens(FRAMES, HEIGHT, WIDTH, start, fps=FPS)
    clip_indexes = len(ids) + torch.arange(FRAMES * HEIGHT * WIDTH)
    return model.eval(), {
        "input_ids": ids,
        "text_indexes": torch.arange(len(ids)),
        "position_ids": torch.cat([text_positions, clip_positions], dim=1),
        "und_len": len(ids),
        "sequence_length": len(ids) + len(clip_indexes),
        "vision_tokens": [torch.randn(1, 4, FRAMES, 2 * HEIGHT, 2 * WIDTH)],
        "vision_token_shapes": [(FRAMES, HEIGHT, WIDTH)],
        "vision_sequence_indexes": clip_indexes,
        "vision_mse_loss_indexes": clip_indexes,
        "vision_timesteps": torch.full((len(clip_indexes),), 500.0),
        "vision_noisy_frame_indexes": [torch.arange(FRAMES)],
    }


def record_cosmos3() -> seqviz.Recording:
    model, arguments = cosmos3()
    with seqviz.record(model) as recording:
        model(**arguments)
    return recording


def record_flux() -> seqviz.Recording:
    model: Any = FluxTransformer2DModel(
        in_channels=4,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=8,
        pooled_projection_dim=8,
        axes_dims_rope=(4, 6, 6),
    )
    model.eval()
    with seqviz.record(model) as recording:
        for timestep in (1.0, 0.5):
            model(
                hidden_states=torch.randn(1, 4 * 6, 4),
                encoder_hidden_states=torch.randn(1, 8, 8),
                pooled_projections=torch.randn(1, 8),
                timestep=torch.tensor([timestep]),
                img_ids=FluxPipeline._prepare_latent_image_ids(1, 4, 6, "cpu", torch.float32),
                txt_ids=torch.zeros(8, 3),
            )
    return recording


def record_wan() -> seqviz.Recording:
    model: Any = WanTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=24,
        in_channels=4,
        out_channels=4,
        text_dim=8,
        ffn_dim=16,
        num_layers=2,
    )
    model.eval()
    with seqviz.record(model) as recording:
        model(torch.randn(1, 4, FRAMES, 2 * HEIGHT, 2 * WIDTH), torch.tensor([500.0]), torch.randn(1, 8, 8))
    return recording


def record_generation() -> seqviz.Recording:
    config = Gemma3TextConfig(
        vocab_size=512,
        hidden_size=16,
        intermediate_size=16,
        head_dim=8,
        num_attention_heads=2,
        num_key_value_heads=1,
        num_hidden_layers=2,
        layer_types=["sliding_attention", "full_attention"],
        sliding_window=6,
    )
    model = Gemma3ForCausalLM(config).eval()
    prompts = torch.tensor([[2, 45, 310, 77, 129, 401, 58, 213], [0, 0, 0, 2, 96, 188, 354, 61]])
    with seqviz.record(model) as recording:
        model.generate(prompts, attention_mask=(prompts != 0).long(), min_new_tokens=9, max_new_tokens=9)
    return recording


# By key: what makes the recording, its name and its description.
RECORDINGS = {
    "recording-cosmos3": (
        record_cosmos3,
        "Cosmos3, recorded",
        "One denoising step of a tiny Cosmos3 from diffusers. Each layer makes two calls: the caption on itself, and "
        "the clip on both. On Positions, the clip starts 15,000 after the caption.",
    ),
    "recording-flux": (
        record_flux,
        "Flux, recorded",
        "A tiny Flux attends jointly over a caption and an image of 4×6 latents. It is given them flattened, so the "
        "grid comes from its rotary table, in which the whole caption is at position 0.",
    ),
    "recording-wan": (
        record_wan,
        "Wan's cross-attention, recorded",
        "In a tiny Wan, three frames read each other and then the caption. The caption is never a query, so its rows "
        "are empty. The positions come from a table that the model computed beforehand.",
    ),
    "recording-generation": (
        record_generation,
        "A generation, recorded",
        "A tiny Gemma 3 continues two prompts, of which one is padded on the left. The prompt and eight decode steps "
        "form one square. Layer 0 has a sliding cache of 6 tokens, and layer 1 keeps all.",
    ),
}


def main() -> None:
    for key, (record, name, description) in RECORDINGS.items():
        torch.manual_seed(0)
        path, heading = SAMPLES_FOLDER / f"{key}.json", {"name": name, "description": description}
        with torch.no_grad():
            seqviz.save(record(), path)
        # The heading comes first in the file, and replaces what `save` wrote.
        saved = heading | json.loads(path.read_text(encoding="utf-8")) | heading
        path.write_text(json.dumps(saved) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
