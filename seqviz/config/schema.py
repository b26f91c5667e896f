"""The keys that every layout's config has. Each packer extends `Spec` with its own."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from seqviz import limits
from seqviz.config.fields import Count, Flag, Rate, Real, Section, Size, Word, number, word
from seqviz.config.presets import PRESETS
from seqviz.config.text import Text
from seqviz.layout.rotary import Rotary

VERSION = 1


class Model(Section):
    """The network's figures. The defaults are those of Cosmos3 Nano."""

    num_layers: Annotated[Size, Field(le=limits.LAYERS)] = 36
    num_heads: Annotated[Size, Field(le=1024)] = 32
    num_kv_heads: Annotated[Size, Field(le=1024)] = 8
    head_dim: Annotated[Size, Field(ge=2, le=1024, multiple_of=2)] = 128
    hidden_size: Size = 4096
    mlp_size: Size = 12288
    rope_theta: Annotated[Real, Field(ge=1)] = 5e6
    mrope_section: tuple[Count, Count, Count] = (24, 20, 20)
    mrope_interleaved: Flag = True
    spatial_compression: Size = 16
    latent_channels: Size = 48
    sound_fps: Rate = 25
    sound_channels: Size = 64

    @property
    def rotary(self) -> Rotary:
        return Rotary(self.head_dim, self.rope_theta, self.mrope_section, self.mrope_interleaved)


class SpecialTokens(Section):
    eos_token_id: Count = 151645
    start_of_generation: Count = 151652
    end_of_generation: Count = 151653
    bos_token_id: Count | None = None


class Attention(Section):
    implementation: Annotated[Literal["flex", "two_way", "three_way"] | None, Word] = None
    natten_parameter_list: Any | None = None
    cp_world_size: Annotated[Size, Field(le=1024)] = 1
    pad_for_cuda_graphs: Flag = False


class Spec(Section):
    """A validated config."""

    version: Annotated[int, BeforeValidator(number)] = VERSION
    name: str = ""
    description: str = ""
    layout: Annotated[str, Word] = "cosmos"
    preset: Annotated[str | None, Word] = None
    model: Model = Model()
    variants: dict[str, dict[str, Any] | None] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or not isinstance(data.get("preset"), str):
            return data
        preset, filled = PRESETS.get(word(data["preset"]), {}), dict(data)
        # Another layout's preset still describes a model, but its options would be foreign here.
        own_layout = word(data.get("layout") or preset.get("layout")) == preset.get("layout")
        for key in ("options", "special_tokens", "model") if own_layout else ("model",):
            given = data.get(key) or {}
            if key in preset and isinstance(given, Mapping):
                section: Any = cls.model_fields[key].annotation
                filled[key] = preset[key] | section.filled(given)
        return filled

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(
                f"this seqviz reads version {VERSION}, not {version}. Upgrade seqviz, or correct the number."
            )
        return version

    @field_validator("preset")
    @classmethod
    def _known_preset(cls, preset: str | None) -> str | None:
        if preset and preset not in PRESETS:
            raise ValueError(f"there is no preset {preset[:60]!r}. Use one of {', '.join(PRESETS)}.")
        return preset or None

    def texts(self) -> Iterable[Text]:
        """Every text in the config, so that views can say when lengths are estimated."""
        return ()
