"""The config of a Qwen-VL batch."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from seqviz.core.config.schema import Spec
from seqviz.core.config.text import Text
from seqviz.core.validation.fields import Count, Flag, Rate, Size, StrictModel, Word, normalize_word
from seqviz.systems.qwen_vl.presets import PROCESSORS

FORMS = ("text", "image", "video")
DEFAULT_FPS = 2
_DEFAULT_TYPE = "qwen2_5_vl"


def _sizes(*names: str) -> BeforeValidator:
    def counted(value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) != len(names):
            raise ValueError(f"there are {len(value)} values. Give {len(names)}: [{', '.join(names)}].")
        return value

    return BeforeValidator(counted)


class Options(StrictModel):
    model_type: Annotated[Literal["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"], Word]
    mode: Annotated[Literal["right_padded", "left_padded", "padding_free"], Word] = "right_padded"
    patch_size: Annotated[Size, Field(le=1024)]
    spatial_merge_size: Annotated[Size, Field(le=1024)] = 2
    temporal_patch_size: Annotated[Size, Field(le=1024)] = 2
    tokens_per_second: Rate = 2
    min_pixels: Size
    max_pixels: Size
    video_min_pixels: Size
    video_max_pixels: Size

    @property
    def counts_seconds(self) -> bool:
        return self.model_type == "qwen2_5_vl"

    @property
    def writes_timestamps(self) -> bool:
        return self.model_type.startswith("qwen3")

    @model_validator(mode="before")
    @classmethod
    def _fill_from_type(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        given = {"model_type": _DEFAULT_TYPE, **cls.filled(data)}
        return PROCESSORS.get(str(normalize_word(given["model_type"])), PROCESSORS[_DEFAULT_TYPE]) | given

    @model_validator(mode="after")
    def _limits_in_order(self) -> Self:
        for prefix in ("", "video_"):
            if (least := getattr(self, f"{prefix}min_pixels")) > (most := getattr(self, f"{prefix}max_pixels")):
                raise ValueError(f"{prefix}min_pixels is {least:,}, above {prefix}max_pixels, {most:,}. Lower it.")
        return self


class SpecialTokens(StrictModel):
    pad_token_id: Count = 151643
    vision_start_token_id: Count = 151652
    vision_end_token_id: Count = 151653
    image_token_id: Count = 151655
    video_token_id: Count = 151656


class ItemSpec(StrictModel):
    text: Text | None = None
    image: Annotated[tuple[Size, Size], _sizes("height", "width")] | None = None
    video: Annotated[tuple[Size, Size, Size], _sizes("frames", "height", "width")] | None = None
    fps: Rate | None = None
    loss: Flag = False

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(getattr(self, form) is not None for form in FORMS) != 1:
            raise ValueError("give exactly one of text, image and video; start each item with `-`.")
        if self.fps and not self.video:
            raise ValueError("only a video has fps. Remove it.")
        if self.loss and self.text is None:
            raise ValueError("images and videos are only read, and have no loss. Remove `loss`.")
        return self


class SampleSpec(StrictModel):
    items: tuple[ItemSpec, ...] = Field(min_length=1)
    repeat: Size = 1


class Schema(Spec):
    options: Options = Options.model_validate({})
    special_tokens: SpecialTokens = SpecialTokens()
    samples: tuple[SampleSpec, ...] = Field(min_length=1)

    def texts(self) -> Iterable[Text]:
        return (item.text for sample in self.samples for item in sample.items if item.text)
