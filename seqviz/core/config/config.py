"""`Config`: a config's data as it was written, validated against the schema of its layout."""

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
"""By layout, a function that returns its schema. A system is imported only when a config names its layout."""


@dataclass(frozen=True, eq=False)
class Config:
    """A validated config, as `seqviz.read_config` returns and `seqviz.pack` takes.

    Attributes:
        data: The config as it was written, in plain dicts and lists.
        spec: The validated values, with the preset and the defaults filled in.
        layout: The name of the packer that the config is for.
        source: The file's name and text, or None if the config was given as data.
        schemas: The schemas of all layouts, against which variants are validated.
        default_layout: The layout for data that names neither a layout nor a preset.
        variants: The names of the config's variants.

    Example:
        >>> import seqviz
        >>> config = seqviz.read_config({"samples": [{"text": 4}], "variants": {"long": {"samples": [{"text": 9}]}}})
        >>> config.variants
        ['long']
    """

    data: Mapping[str, Any]
    spec: Spec
    layout: str
    source: ConfigSource | None
    schemas: Schemas
    default_layout: str | None = None

    @property
    def variants(self) -> list[str]:
        return list(self.spec.variants)

    def variant(self, name: str) -> "Config":
        """Apply one of the config's variants.

        Args:
            name: A key under the config's `variants`.

        Returns:
            A new config with the variant's values merged in. It has no variants.

        Raises:
            SeqvizError: If there is no such variant.

        Example:
            >>> import seqviz
            >>> data = {"samples": [{"text": 4}], "variants": {"long": {"samples": [{"text": 9}]}}}
            >>> seqviz.read_config(data).variant("long").data
            {'samples': [{'text': 9}]}
        """
        if name not in self.spec.variants:
            choices = f"Use one of: {', '.join(self.variants)}." if self.variants else "This config has none."
            raise SeqvizError(f"There is no variant {name!r}. {choices}")
        return self.overridden(self.spec.variants[name] or {})

    def overridden(self, overrides: Mapping[str, Any]) -> "Config":
        """Return a new config with these values merged in, and without variants."""
        return parse_config(_with_overrides(self.data, overrides), self.schemas, self.source, self.default_layout)

    @contextmanager
    def located(self) -> Iterator[None]:
        """Add the file and line to the problems raised inside the block, which start with a path in this config."""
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
    """Validate a config's data. Raises one `SeqvizError` with every problem, including those of the variants."""
    spec, layout, problems = _validate(data, schemas, default_layout)
    variants = data.get("variants") if isinstance(data, Mapping) else None
    if isinstance(variants, Mapping) and len(variants) > limits.VARIANTS:
        problems.append((("variants",), f"there are more than the limit of {limits.VARIANTS}. Remove some."))
    elif isinstance(variants, Mapping):
        base_problems = set(problems)
        for name, overrides in variants.items():
            if isinstance(overrides, Mapping) and len(problems) <= MOST_PROBLEMS:
                variant_problems = _validate(_variant_to_check(data, overrides), schemas, default_layout)[2]
                problems += [
                    (("variants", name, *path), text)
                    for path, text in variant_problems
                    if (path, text) not in base_problems
                ]
    if problems or spec is None:
        in_file_order = sorted(
            problems[: MOST_PROBLEMS + 1], key=lambda problem: source.line(problem[0]) if source else 0
        )
        raise SeqvizError(
            _capped([format_problem(source.place(path) if source else "", path, text) for path, text in in_file_order])
        )
    return Config(data, spec, layout, source, schemas, default_layout)


def _variant_to_check(data: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge a variant for validation. Samples that it leaves alone were checked already, so only the first are kept."""
    merged = _with_overrides(data, overrides)
    if "samples" not in overrides and isinstance(merged.get("samples"), list):
        merged["samples"] = merged["samples"][:100]
    return merged


def _validate(
    data: Any, schemas: Schemas, default_layout: str | None
) -> tuple[Spec | None, str, list[tuple[Path, str]]]:
    """Pick the schema and validate the data. Returns the spec (None if invalid), the layout's name and the problems."""
    if not isinstance(data, Mapping):
        problem = "the config is empty" if data is None else f"the config is {display_value(data)}, not a map of keys"
        return None, "", [((), f"{problem}. Start with `samples:`, as the files in samples/ do.")]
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
    samples = data.get("samples")
    if isinstance(samples, list | tuple) and len(samples) > limits.SAMPLES:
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
