"""The keys that every layout's config has. Each packer extends `Spec` with its own."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator, model_validator

from seqviz.core.config.text import Text
from seqviz.core.model.presets import PRESETS
from seqviz.core.model.shape import ModelShape
from seqviz.core.rules.parsing import parse_rule
from seqviz.core.validation.fields import StrictModel, Word, normalize_word, parse_number

VERSION = 1


class AttentionSection(StrictModel):
    """The keys under `attention` that every layout has. A layout with more of them extends this."""

    rule: str = ""  # replaces the mask within each sample; see `Batch.with_mask`

    @field_validator("rule")
    @classmethod
    def _readable_rule(cls, rule: str) -> str:
        if rule:
            parse_rule(rule)
        return rule


class Spec(StrictModel):
    """A validated config."""

    version: Annotated[int, BeforeValidator(parse_number)] = VERSION
    name: str = ""
    description: str = ""
    layout: Annotated[str, Word] = ""  # as written; `Config.layout` is the one in force
    preset: Annotated[str | None, Word] = None
    model: ModelShape = ModelShape()
    attention: AttentionSection = AttentionSection()
    variants: dict[str, dict[str, Any] | None] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, data: Any) -> Any:
        """Use the preset's values for whatever the config does not set."""
        if not isinstance(data, Mapping) or not isinstance(data.get("preset"), str):
            return data
        preset = PRESETS.get(normalize_word(data["preset"]), {})
        # Another layout's preset still describes a model, but its options would mean nothing here.
        same_layout = normalize_word(data.get("layout") or preset.get("layout")) == preset.get("layout")
        keys = ("options", "special_tokens", "model") if same_layout else ("model",)
        filled = dict(data)
        for key in keys:
            given = data.get(key) or {}
            if key not in preset or key not in cls.model_fields or not isinstance(given, Mapping):
                continue
            if key == "model":
                # Nobody sets a model's size to null on purpose, so an empty one keeps the preset's.
                stated = {name: value for name, value in given.items() if value not in (None, "")}
            else:
                section: Any = cls.model_fields[key].annotation
                stated = section.filled(given)
            filled[key] = preset[key] | stated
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

    def files(self) -> Iterable[str]:
        """The names of the files that must be opened with the config."""
        return ()

    def texts(self) -> Iterable[Text]:
        """Every text in the config, so that views can say when lengths are estimated."""
        return ()
