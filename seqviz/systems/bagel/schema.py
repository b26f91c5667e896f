"""The schema of a `layout: interleaved` config. Options and special tokens have the names that BAGEL gives them."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from seqviz.core.config.schema import Spec
from seqviz.core.config.text import Text
from seqviz.core.validation.fields import Count, Flag, Size, StrictModel

FORMS = ("text", "vit_image", "vae_image", "vae_video")


def _require_height_and_width(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError(f"there are {len(value)} values. Give two: [height, width] in pixels.")
    return value


Pixels = Annotated[tuple[Size, Size], BeforeValidator(_require_height_and_width)]
TableSide = Annotated[Size, Field(le=1024)]


class Options(StrictModel):
    vit_patch_size: Size = 14  # the side of a ViT patch, in pixels
    max_num_patch_per_side: TableSide = 70  # the side of the ViT's table of 2D position embeddings
    vae_image_downsample: Size = 16  # the side of the square that one VAE token covers, in pixels
    max_latent_size: TableSide = 32  # the side of the VAE's table of 2D position embeddings
    interpolate_pos: Flag = False  # stretch each image over the whole table, instead of placing it in the corner


class Markers(StrictModel):
    """The ids that surround each text (BOS and EOS) and each image or frame (start and end of generation)."""

    eos_token_id: Count = 151645
    start_of_generation: Count = 151652
    end_of_generation: Count = 151653
    bos_token_id: Count = 151644


class ItemSpec(StrictModel):
    """One text, image or video. Exactly one of the fields in `FORMS` is set."""

    text: Text | None = None
    vit_image: Pixels | None = None
    vae_image: Pixels | None = None
    vae_video: Pixels | None = None
    frame_indexes: tuple[Count, ...] = ()  # each frame's number in the source video
    loss: Flag = False

    @model_validator(mode="after")
    def _require_one_form(self) -> Self:
        if sum(getattr(self, form) is not None for form in FORMS) != 1:
            raise ValueError("give exactly one of text, vit_image, vae_image and vae_video; start each item with `-`.")
        if self.frame_indexes and not self.vae_video:
            raise ValueError("only a vae_video has frame_indexes. Remove them.")
        if self.loss and self.vit_image:
            raise ValueError("a vit_image is only read, and has no loss. Remove `loss`, or use a vae_image.")
        return self


class SampleSpec(StrictModel):
    items: tuple[ItemSpec, ...] = Field(min_length=1)
    repeat: Size = 1


class Schema(Spec):
    options: Options = Options()
    special_tokens: Markers = Markers()
    samples: tuple[SampleSpec, ...] = Field(min_length=1)

    def texts(self) -> Iterable[Text]:
        return (item.text for sample in self.samples for item in sample.items if item.text)
