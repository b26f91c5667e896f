"""The schema of a config with `layout: cosmos`. The options keep the names that they have in Cosmos."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Final, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from seqviz.core.config.schema import AttentionSection, Spec
from seqviz.core.config.text import Text
from seqviz.core.errors import SeqvizError
from seqviz.core.model.shape import HeadCount, HeadDim, LayerCount, ModelShape, Theta
from seqviz.core.validation.fields import (
    Count,
    Flag,
    Rate,
    Real,
    Size,
    StrictModel,
    Whole,
    Word,
    normalize_word,
    or_newer,
    parse_number,
)

Implementation = Literal["flex", "two_way", "three_way", "multiview"]
Scope = Literal["all_views", "same_view", "same_view_or_frame"]
Release = Literal["original", "2026-08"]

MOST_VIEWS = 1024  # the limit on the cameras of one vision item
MROPE = "unified_3d_mrope"
AUGUST_2026: Final = "2026-08"  # the `cosmos_release` that followed the original one
# The `vision_temporal_position_mode` in which each latent frame has its own time, and not just its index.
EXPLICIT_TIMES = "uniae_source_right_edge"


class CosmosModel(ModelShape):
    """The dimensions of the network and of its video and sound tokenizers. The defaults are Cosmos3 Nano's."""

    num_layers: LayerCount = 36
    num_heads: HeadCount = 32
    num_kv_heads: HeadCount = 8
    head_dim: HeadDim = 128
    hidden_size: Size = 4096
    mlp_size: Size = 12288
    rope_theta: Theta = 5e6
    mrope_section: tuple[Count, Count, Count] = (24, 20, 20)
    mrope_interleaved: Flag = True
    spatial_compression: Size = 16
    latent_channels: Size = 48
    sound_fps: Rate = 25
    sound_channels: Size = 64


class SpecialTokens(StrictModel):
    """The ids that the packer puts around captions and media. The defaults are those of Qwen's tokenizer."""

    eos_token_id: Count = 151645
    start_of_generation: Count = 151652
    end_of_generation: Count = 151653
    bos_token_id: Count | None = None


class Attention(AttentionSection):
    """How the network runs attention. Without an `implementation`, one is chosen that suits the pack."""

    implementation: Annotated[Implementation | None, Word] = None
    attention_scope: Annotated[Scope, or_newer(Scope), Word] = "all_views"
    query_block_size: Annotated[Size, Field(le=4096)] = 128
    natten_parameter_list: Any | None = None
    cp_world_size: Annotated[Size, Field(le=1024)] = 1
    pad_for_cuda_graphs: Flag = False


class Options(StrictModel):
    """The arguments of Cosmos's sequence packer."""

    latent_patch_size: Size = 1
    position_embedding_type: Annotated[Literal["3d_rope", "flattened_sin_cos", "unified_3d_mrope"], Word] = "3d_rope"
    unified_3d_mrope_reset_spatial_ids: Flag = True
    unified_3d_mrope_temporal_modality_margin: Real = 0
    initial_mrope_temporal_offset: Real = 0
    enable_fps_modulation: Flag = False
    base_fps: Rate = 24
    temporal_compression_factor: Size = 4
    sound_base_temporal_compression_factor: Size | None = None
    video_temporal_causal: Flag = False
    skip_text_tokens: Flag = False
    include_end_of_generation_token: Flag = False
    action_dim: Size = 32
    max_num_tokens: Size | None = None
    cosmos_release: Annotated[Release, Word] = "original"
    lidar_temporal_compression_factor: Size | None = None
    vision_temporal_position_mode: Annotated[Literal["latent_index", "uniae_source_right_edge"], Word] = "latent_index"
    uniae_chunk_frames: Size = 16
    uniae_pad_frames: Count = 1

    @property
    def mrope(self) -> bool:
        """Whether position ids have three rows: time, height and width."""
        return self.position_embedding_type == MROPE

    @property
    def explicit_times(self) -> bool:
        return self.vision_temporal_position_mode == EXPLICIT_TIMES

    def require_uniae_chunks(self) -> None:
        """Refuse a chunk size that the UniAE video tokenizer could not encode."""
        chunk = self.uniae_chunk_frames
        pad = self.uniae_pad_frames
        tcf = self.temporal_compression_factor
        if chunk % tcf or chunk <= 2 * pad:
            raise SeqvizError(
                f"uniae_chunk_frames is {chunk}. Give a multiple of {tcf} above {2 * pad}, twice uniae_pad_frames."
            )

    @model_validator(mode="before")
    @classmethod
    def _default_position_type(cls, data: Any) -> Any:
        """Default to mRoPE in the August 2026 release, which has no other position type."""
        if isinstance(data, Mapping) and normalize_word(data.get("cosmos_release")) == AUGUST_2026:
            return {**data, "position_embedding_type": data.get("position_embedding_type") or MROPE}
        return data

    @model_validator(mode="after")
    def _require_compatible_options(self) -> Self:
        needs_mrope = {
            "video_temporal_causal": self.video_temporal_causal,
            f"cosmos_release {AUGUST_2026}": self.cosmos_release == AUGUST_2026,
            EXPLICIT_TIMES: self.explicit_times,
        }
        for cause, is_on in needs_mrope.items():
            if is_on and not self.mrope:
                raise ValueError(f"{cause} needs three position rows. Set position_embedding_type: {MROPE}.")
        if self.model_fields_set & {"uniae_chunk_frames", "uniae_pad_frames"}:
            self.require_uniae_chunks()
        return self


def _parse_indexes(value: Any) -> tuple[int, ...] | str:
    """Parse a list of frame or step indexes, or the word `all`."""
    if isinstance(value, str) and normalize_word(value) == "all":
        return "all"
    remedy = "Give a list of whole numbers such as [0, 1], or `all`."
    if not isinstance(value, list | tuple):
        raise ValueError(f"this is not a list. {remedy}")
    indexes = [parse_number(index) for index in value]
    if any(index != int(index) for index in indexes):
        raise ValueError(f"an index is fractional. {remedy}")
    return tuple(map(int, indexes))


def _parse_timesteps(value: Any) -> float | tuple[float, ...]:
    if isinstance(value, list | tuple):
        if not value:
            raise ValueError("this list is empty. Give one number, or one per latent frame.")
        return tuple(float(parse_number(timestep)) for timestep in value)
    return float(parse_number(value))


def _require_three_values(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) != 3:
        raise ValueError(f"there are {len(value)} values. Give three: [frames, height, width].")
    return value


Indexes = Annotated[tuple[int, ...] | str, PlainValidator(_parse_indexes)]
Shape = Annotated[tuple[Size, Size, Size], BeforeValidator(_require_three_values)]


class ClipSpec(StrictModel):
    """The size of one image or video, as (frames, height, width), either in pixels or after the tokenizer."""

    pixels: Shape | None = None
    latent: Shape | None = None
    temporal_positions: tuple[Real, ...] = ()

    @model_validator(mode="after")
    def _require_pixels_or_latent(self) -> Self:
        if (self.pixels is None) == (self.latent is None):
            raise ValueError("give either pixels or latent, as [frames, height, width].")
        return self


class ContextSpec(ClipSpec):
    """A clean vision item that comes before the target, such as a control video or an image to edit."""

    name: Annotated[str, Field(max_length=40)] = ""


class Vision(ClipSpec):
    """A sample's target image or video, with its context items. Each item has `views` cameras."""

    fps: Rate | None = None
    condition_frames: Indexes = ()
    context: tuple[ContextSpec, ...] = ()
    share_temporal_positions: Flag = False
    views: Annotated[Size, Field(le=MOST_VIEWS)] = 1
    temporal_position_groups: tuple[Whole | None, ...] = ()
    control_weights: tuple[Annotated[Real, Field(ge=0)], ...] = ()

    @field_validator("control_weights")
    @classmethod
    def _require_a_positive_weight(cls, weights: tuple[float, ...]) -> tuple[float, ...]:
        if weights and not sum(weights):
            raise ValueError("they are all 0. Give at least one control a weight above 0.")
        return weights


class Sweeps(StrictModel):
    """The size of one LiDAR item, whose frames are sweeps."""

    latent: Shape


class Lidar(Sweeps):
    """A sample's target LiDAR item, with its context items."""

    fps: Rate | None = None
    condition_frames: Indexes = ()
    context: tuple[Sweeps, ...] = ()


class Action(StrictModel):
    steps: Count
    fps: Rate | None = None
    condition_steps: Indexes = ()
    start_frame_offset: Whole = 1


class Sound(StrictModel):
    frames: Count
    fps: Rate | None = None
    condition_frames: Indexes = ()


class SampleSpec(StrictModel):
    """One sample: a caption and any of the four media streams. It is packed `repeat` times."""

    text: Text = Text()
    vision: Vision | None = None
    lidar: Lidar | None = None
    action: Action | None = None
    sound: Sound | None = None
    timestep: Annotated[float | tuple[float, ...], PlainValidator(_parse_timesteps)] = 0.5
    repeat: Size = 1


class Schema(Spec):
    model: CosmosModel = CosmosModel()
    options: Options = Options()
    special_tokens: SpecialTokens = SpecialTokens()
    attention: Attention = Attention()
    samples: tuple[SampleSpec, ...] = Field(min_length=1)

    def texts(self) -> Iterable[Text]:
        """The captions that may need a tokenizer."""
        return () if self.options.skip_text_tokens else (sample.text for sample in self.samples)
