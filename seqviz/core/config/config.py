"""A parsed config: its data as written, checked against one layout's schema."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from seqviz.core import limits
from seqviz.core.config.schema import Spec
from seqviz.core.config.source import ConfigSource
from seqviz.core.errors import SeqvizError
from seqviz.core.model.presets import PRESETS
from seqviz.core.validation.fields import did_you_mean, display_value, normalize_word
from seqviz.core.validation.messages import MOST_PROBLEMS, format_problem, try_validate
from seqviz.core.validation.paths import Path

Schemas = Mapping[str, Callable[[], type[Spec]]]


@dataclass(frozen=True, eq=False)
class Config:
    data: Mapping[str, Any]
    spec: Spec
    layout: str
    source: ConfigSource | None
    schemas: Schemas
    default_layout: str | None = None  # for data that names neither a layout nor a preset

    @property
    def variants(self) -> list[str]:
        return list(self.spec.variants)

    def variant(self, name: str) -> "Config":
        if name not in self.spec.variants:
            choices = f"Use one of: {', '.join(self.variants)}." if self.variants else "This config has none."
            raise SeqvizError(f"There is no variant {name!r}. {choices}")
        return self.overridden(self.spec.variants[name] or {})

    def overridden(self, overrides: Mapping[str, Any]) -> "Config":
        return parse_config(_with_overrides(self.data, overrides), self.schemas, self.source, self.default_layout)

    @contextmanager
    def located(self) -> Iterator[None]:
        """Give the file and line to problems that open with a path in this config."""
        try:
            yield
        except SeqvizError as error:
            problems = _capped(list(error.problems))
            raise SeqvizError(
                map(self.source.located, problems) if self.source else problems, code=error.code
            ) from None


def merge(base: Any, overrides: Any) -> Any:
    """Maps merge key by key; anything else is replaced."""
    if not (isinstance(base, Mapping) and isinstance(overrides, Mapping)):
        return overrides
    return {**base, **{key: merge(base.get(key), value) for key, value in overrides.items()}}


def _with_overrides(data: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    filled = {key: value for key, value in overrides.items() if value is not None or key == "preset"}
    return {key: value for key, value in merge(data, filled).items() if key != "variants"}


def parse_config(
    data: Any, schemas: Schemas, source: ConfigSource | None = None, default_layout: str | None = None
) -> Config:
    """Reports every problem at once, those of the variants included."""
    spec, layout, problems = _validate(data, schemas, default_layout)
    variants = data.get("variants") if isinstance(data, Mapping) else None
    if isinstance(variants, Mapping) and len(variants) > limits.VARIANTS:
        problems.append((("variants",), f"there are more than the limit of {limits.VARIANTS}. Remove some."))
    elif isinstance(variants, Mapping):
        known = set(problems)
        for name, overrides in variants.items():
            if isinstance(overrides, Mapping) and len(problems) <= MOST_PROBLEMS:
                found = _validate(_variant_to_check(data, overrides), schemas, default_layout)[2]
                problems += [(("variants", name, *path), text) for path, text in found if (path, text) not in known]
    if problems or spec is None:
        first = sorted(problems[: MOST_PROBLEMS + 1], key=lambda problem: source.line(problem[0]) if source else 0)
        raise SeqvizError(
            _capped([format_problem(source.place(path) if source else "", path, text) for path, text in first])
        )
    return Config(data, spec, layout, source, schemas, default_layout)


def _variant_to_check(data: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Samples that a variant leaves alone have been checked already, and may be very many."""
    merged = _with_overrides(data, overrides)
    if "samples" not in overrides and isinstance(merged.get("samples"), list):
        merged["samples"] = merged["samples"][:100]
    return merged


def _validate(
    data: Any, schemas: Schemas, default_layout: str | None
) -> tuple[Spec | None, str, list[tuple[Path, str]]]:
    if not isinstance(data, Mapping):
        found = "the config is empty" if data is None else f"the config is {display_value(data)}, not a map of keys"
        return None, "", [((), f"{found}. Start with `samples:`, as the files in samples/ do.")]
    preset = PRESETS.get(normalize_word(data["preset"]), {}) if isinstance(data.get("preset"), str) else {}
    layout = normalize_word(data.get("layout") or preset.get("layout", default_layout))
    if layout is None:
        return None, "", [(("layout",), f"this key is missing. Use one of {', '.join(schemas)}.")]
    if not isinstance(layout, str) or layout not in schemas:
        guess = f"Did you mean `{did_you_mean(layout, schemas)}`? " if isinstance(layout, str) else ""
        return (
            None,
            "",
            [(("layout",), f"{display_value(layout)} is not a layout. {guess}Use one of {', '.join(schemas)}.")],
        )
    if isinstance(samples := data.get("samples"), list | tuple) and len(samples) > limits.SAMPLES:
        return None, layout, [(("samples",), f"{len(samples):,} is over the limit of {limits.SAMPLES:,}. Use fewer.")]
    spec, problems = try_validate(schemas[layout](), data)
    return spec, layout, problems


def _capped(problems: list[str]) -> list[str]:
    if len(problems) <= MOST_PROBLEMS:
        return problems
    return [
        *problems[:MOST_PROBLEMS],
        f"There are more problems than these {MOST_PROBLEMS}. Fix these first.",
    ]
