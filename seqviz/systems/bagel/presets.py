"""The settings of the published BAGEL model, and the constants that its packer and its dump reader share."""

from typing import Any

from seqviz.core.batch import Traits

PRESETS: dict[str, dict[str, Any]] = {
    "bagel": {
        "layout": "interleaved",
        "options": {
            "vit_patch_size": 14,
            "max_num_patch_per_side": 70,
            "vae_image_downsample": 16,
            "max_latent_size": 64,
        },
        "special_tokens": {"bos_token_id": 151644, "eos_token_id": 151645},
    },
}

TRAITS = Traits(splits=True, pre_shifted=True, image_shares_position=True)

# The name under which a token's flat 2D id is shown.
PATCH_ID = "2D patch id"
# For the ViT and the VAE: the tensor of flat 2D ids, and the tensor that says which tokens they belong to.
PATCH_ID_TENSORS = (("vit_position_ids", "vit_token_indexes"), ("latent_position_ids", "vae_token_indexes"))
