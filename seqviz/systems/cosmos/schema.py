"""The config of a Cosmos batch."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from seqviz.config.fields import Count, Flag, Rate, Real, Section, Size, Whole, Word, number, word
from seqviz.config.model import HeadCount, HeadDim, LayerCount, Model, Theta
from seqviz.config.schema import Spec
from seqviz.config.text import Text

Implementation = Literal["flex", "two_way", "three_way"]


class CosmosModel(Model):
    """The defaults are those of Cosmos3 Nano."""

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


class SpecialTokens(Section):
    eos_token_id: Count = 151645
    start_of_generation: Count = 151652
    end_of_generation: Count = 151653
    bos_token_id: Count | None = None


class Attention(Section):
    implementation: Annotated[Implementation | None, Word] = None
    natten_parameter_list: Any | None = None
    cp_world_size: Annotated[Size, Field(le=1024)] = 1
    pad_for_cuda_graphs: Flag = False


class Options(Section):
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

    @property
    def mrope(self) -> bool:
        return self.position_embedding_type == "unified_3d_mrope"

    @model_validator(mode="after")
    def _supertokens_need_mrope(self) -> Self:
        if self.video_temporal_causal and not self.mrope:
            raise ValueError(
                "video_temporal_causal needs three position rows. Set position_embedding_type: unified_3d_mrope."
            )
        return self


def _indexes(value: Any) -> tuple[int, ...] | str:
    if isinstance(value, str) and word(value) == "all":
        return "all"
    remedy = "Give a list of whole numbers such as [0, 1], or `all`."
    if not isinstance(value, list | tuple):
        raise ValueError(f"this is not a list. {remedy}")
    indexes = [number(each) for each in value]
    if any(index != int(index) for index in indexes):
        raise ValueError(f"an index is fractional. {remedy}")
    return tuple(map(int, indexes))


def _timesteps(value: Any) -> float | tuple[float, ...]:
    if isinstance(value, list | tuple):
        if not value:
            raise ValueError("this list is empty. Give one number, or one per latent frame.")
        return tuple(float(number(each)) for each in value)
    return float(number(value))


def _three(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) != 3:
        raise ValueError(f"there are {len(value)} values. Give three: [frames, height, width].")
    return value


Indexes = Annotated[tuple[int, ...] | str, PlainValidator(_indexes)]
Shape = Annotated[tuple[Size, Size, Size], BeforeValidator(_three)]


class Clip(Section):
    pixels: Shape | None = None
    latent: Shape | None = None

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if (self.pixels is None) == (self.latent is None):
            raise ValueError("give either pixels or latent, as [frames, height, width].")
        return self


class Vision(Clip):
    fps: Rate | None = None
    condition_frames: Indexes = ()
    context: tuple[Clip, ...] = ()
    share_temporal_positions: Flag = False


class Action(Section):
    steps: Count
    fps: Rate | None = None
    condition_steps: Indexes = ()
    start_frame_offset: Whole = 1


class Sound(Section):
    frames: Count
    fps: Rate | None = None
    condition_frames: Indexes = ()


class SampleSpec(Section):
    text: Text = Text()
    vision: Vision | None = None
    action: Action | None = None
    sound: Sound | None = None
    timestep: Annotated[float | tuple[float, ...], PlainValidator(_timesteps)] = 0.5
    repeat: Size = 1


class Schema(Spec):
    model: CosmosModel = CosmosModel()
    options: Options = Options()
    special_tokens: SpecialTokens = SpecialTokens()
    attention: Attention = Attention()
    samples: tuple[SampleSpec, ...] = Field(min_length=1)

    def texts(self) -> Iterable[Text]:
        return () if self.options.skip_text_tokens else (sample.text for sample in self.samples)
