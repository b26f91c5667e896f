"""The config of an interleaved batch."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from seqviz.core.config.schema import Spec
from seqviz.core.config.text import Text
from seqviz.core.validation.fields import Count, Flag, Size, StrictModel

FORMS = ("text", "vit_image", "vae_image", "vae_video")


def _two(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError(f"there are {len(value)} values. Give two: [height, width] in pixels.")
    return value


Pixels = Annotated[tuple[Size, Size], BeforeValidator(_two)]
Side = Annotated[Size, Field(le=1024)]


class Options(StrictModel):
    vit_patch_size: Size = 14
    max_num_patch_per_side: Side = 70
    vae_image_downsample: Size = 16
    max_latent_size: Side = 32
    interpolate_pos: Flag = False


class Markers(StrictModel):
    eos_token_id: Count = 151645
    start_of_generation: Count = 151652
    end_of_generation: Count = 151653
    bos_token_id: Count = 151644


class ItemSpec(StrictModel):
    text: Text | None = None
    vit_image: Pixels | None = None
    vae_image: Pixels | None = None
    vae_video: Pixels | None = None
    frame_indexes: tuple[Count, ...] = ()
    loss: Flag = False

    @model_validator(mode="after")
    def _one_form(self) -> Self:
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
