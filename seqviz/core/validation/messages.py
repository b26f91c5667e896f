"""Pydantic's errors, reworded to give the path and the remedy."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from seqviz.core.errors import SeqvizError
from seqviz.core.validation.fields import did_you_mean, display_value
from seqviz.core.validation.paths import Path, format_path

MOST_PROBLEMS = 50

_WANTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a map of keys and values",
    "model_type": "a map of keys and values",
    "int_from_float": "a whole number",
    "int_type": "a whole number",
    "list_type": "a list, in [ ] or with one `-` to a line",
    "tuple_type": "a list, in [ ] or with one `-` to a line",
    "string_type": "text",
}
_BOUNDS = {
    "greater_than_equal": "at least {ge:,}",
    "greater_than": "more than {gt:,}",
    "less_than_equal": "at most {le:,}",
    "less_than": "less than {lt:,}",
    "multiple_of": "a multiple of {multiple_of}",
    "literal_error": "{expected}",
}


def problems_of(error: ValidationError, model: type[BaseModel]) -> Iterator[tuple[Path, str]]:
    """Yield the path and a sentence for each problem that pydantic found while validating `model`."""
    details = error.errors(include_url=False)
    parents_of_problems = {detail["loc"][:length] for detail in details for length in range(len(detail["loc"]))}
    for detail in details:
        path, kind = detail["loc"], detail["type"]
        # Pydantic also calls a list too short when its entries failed. That would mislead, so it is left out.
        if kind != "too_short" or path not in parents_of_problems:
            yield path, _sentence(detail, model)


def try_validate(model: type[Any], data: Any) -> tuple[Any, list[tuple[Path, str]]]:
    """Validate `data` as a `model`. Returns the result and no problems, or None and the problems.

    One more problem is kept than is ever shown, so that the caller can tell that there are more.
    """
    try:
        return model.model_validate(data), []
    except ValidationError as error:
        return None, list(islice(problems_of(error, model), MOST_PROBLEMS + 1))


def validated(model: type[Any], data: Any) -> Any:
    """Validate data that came from no file, and so has no line numbers. Raises `SeqvizError` with every problem."""
    result, problems = try_validate(model, data)
    if problems:
        raise SeqvizError(format_problem("", path, text) for path, text in problems)
    return result


def format_problem(place: str, path: Path, text: str) -> str:
    """Write a problem as in "a.yaml: line 3: samples[0].fps: text". An empty place or path is left out."""
    return ": ".join(filter(None, [place, format_path(path), text]))


def _sentence(detail: Mapping[str, Any], model: type[BaseModel]) -> str:
    kind, path, context = detail["type"], detail["loc"], detail.get("ctx", {})
    if kind == "extra_forbidden":
        return f"unknown key. Did you mean `{did_you_mean(str(path[-1]), _section_at(model, path[:-1]).model_fields)}`?"
    if kind == "missing":
        if isinstance(path[-1], int):
            return "this list is too short. Add the missing value."
        return "this key is missing. Add it."
    if kind == "value_error":
        return str(context["error"])
    if kind == "too_short":
        return f"this list has {context['actual_length']} entries. Give at least {context['min_length']}."
    if kind == "too_long":
        return f"this list is too long. Give at most {context['max_length']:,} entries."
    if kind in _WANTED or kind in _BOUNDS:
        wanted = _WANTED.get(kind) or _BOUNDS[kind].format(**context)
        return f"{display_value(detail['input'])} will not do. Give {wanted}."
    return f"{display_value(detail['input'])} will not do: {detail['msg']}."


def _section_at(model: type[BaseModel], path: Path) -> type[BaseModel]:
    """Find the schema of the map at this path, whose keys are the candidates for a misspelt one."""
    for part in path:
        if isinstance(part, str) and part in model.model_fields:
            model = next(_sections_in(model.model_fields[part].annotation), model)
    return model


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the schemas inside a type, such as `Sample` in `tuple[Sample, ...] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)
