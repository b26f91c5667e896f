"""The schema of a `layout: qwen_vl` config."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from seqviz.core.config.schema import Spec
from seqviz.core.config.text import Text
from seqviz.core.validation.fields import Count, Flag, Rate, Size, StrictModel, Word, normalize_word
from seqviz.systems.qwen_vl.presets import PROCESSORS

FORMS = ("text", "image", "video")
DEFAULT_FPS = 2
_DEFAULT_MODEL_TYPE = "qwen2_5_vl"


def _one_value_for(*names: str) -> BeforeValidator:
    """Make a validator that requires one value for each name, and lists the names in its error."""

    def check_count(value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) != len(names):
            raise ValueError(f"there are {len(value)} values. Give {len(names)}: [{', '.join(names)}].")
        return value

    return BeforeValidator(check_count)


class Options(StrictModel):
    """The settings of the model and its processor. Those with no default here take one from `model_type`."""

    model_type: Annotated[Literal["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"], Word]
    mode: Annotated[Literal["right_padded", "left_padded", "padding_free"], Word] = "right_padded"
    patch_size: Annotated[Size, Field(le=1024)]  # the side of a patch, in pixels
    spatial_merge_size: Annotated[Size, Field(le=1024)] = 2  # the side of a token, in patches
    temporal_patch_size: Annotated[Size, Field(le=1024)] = 2  # the frames in one step of a video
    tokens_per_second: Rate = 2  # the time positions in one second of video, for Qwen2.5-VL
    min_pixels: Size
    max_pixels: Size
    video_min_pixels: Size
    video_max_pixels: Size

    @property
    def counts_seconds(self) -> bool:
        """Whether a video's time positions follow its seconds, instead of counting its steps."""
        return self.model_type == "qwen2_5_vl"

    @property
    def writes_timestamps(self) -> bool:
        """Whether each step of a video comes after a timestamp in text."""
        return self.model_type.startswith("qwen3")

    @model_validator(mode="before")
    @classmethod
    def _fill_from_type(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        given = {"model_type": _DEFAULT_MODEL_TYPE, **cls.filled(data)}
        model_type = str(normalize_word(given["model_type"]))
        # An unknown type gets defaults too, so that the type is the only error that the user sees.
        return PROCESSORS.get(model_type, PROCESSORS[_DEFAULT_MODEL_TYPE]) | given

    @model_validator(mode="after")
    def _limits_in_order(self) -> Self:
        for prefix in ("", "video_"):
            least, most = getattr(self, f"{prefix}min_pixels"), getattr(self, f"{prefix}max_pixels")
            if least > most:
                raise ValueError(f"{prefix}min_pixels is {least:,}, above {prefix}max_pixels, {most:,}. Lower it.")
        return self


class SpecialTokens(StrictModel):
    pad_token_id: Count = 151643
    vision_start_token_id: Count = 151652
    vision_end_token_id: Count = 151653
    image_token_id: Count = 151655
    video_token_id: Count = 151656


class ItemSpec(StrictModel):
    """One text, image or video. Exactly one of the fields in `FORMS` is set."""

    text: Text | None = None
    image: Annotated[tuple[Size, Size], _one_value_for("height", "width")] | None = None
    video: Annotated[tuple[Size, Size, Size], _one_value_for("frames", "height", "width")] | None = None
    fps: Rate | None = None  # the video's frame rate after sampling
    loss: Flag = False

    @model_validator(mode="after")
    def _require_one_form(self) -> Self:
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
