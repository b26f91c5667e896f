"""Open Cosmos's requests, datasets and model files. This module implements the `Importer` protocol."""

from collections.abc import Sequence
from dataclasses import replace

from seqviz.core.batch import Batch, PackContext
from seqviz.core.config.source import ConfigSource
from seqviz.core.errors import SeqvizError, collect_problems
from seqviz.formats.extensions import Pack
from seqviz.formats.files import File
from seqviz.systems.cosmos.importers.entries import Entries, read_json_lines, read_rows
from seqviz.systems.cosmos.importers.imported import (
    accepts_model,
    origin_of,
    pack_imported,
    with_models,
    with_rows,
    without_models,
)
from seqviz.systems.cosmos.importers.models import ModelFile, model_combinations, read_model

__all__ = [
    "model_files_of",
    "pack_all",
    "pack_one",
    "read_lines",
    "read_source",
    "sets_options_of",
    "with_rows",
    "without_models",
]

# What an opened file holds. `Pack` is a function that packs any other file, such as a config or a dump.
Content = Entries | ModelFile | Pack

read_lines = read_json_lines


def read_source(source: ConfigSource) -> Entries | ModelFile | None:
    """Read a parsed file as samples or as a model file. Return None if it is neither."""
    return read_rows(source) or read_model(source)


def pack_one(content: Content, files: Sequence[File], context: PackContext) -> Batch:
    """Pack one opened file, with the model files in `files` applied to it."""
    models = [content] if isinstance(content, ModelFile) else []
    models += map(_require_model_file, files)
    if len(model_combinations(models)) > 1:
        names = ", ".join(model.name for model in models)
        raise SeqvizError(f"{names}: two of these are model files of one kind, and would disagree. Give one of them.")
    if isinstance(content, ModelFile | Entries):
        return pack_imported(content if isinstance(content, Entries) else None, models, context)
    return with_models(content(context), models)


def pack_all(
    contents: Sequence[Content], context: PackContext, current: Batch | None, problems: list[str]
) -> list[Batch]:
    """Pack files that were opened together, and append to `problems` the errors of those that fail.

    Model files apply to the files opened with them. Without such files they apply to `current`, the batch that is
    already open, and failing that to a default batch. Requests and datasets also inherit the model files of `current`.
    """
    stacks = model_combinations([content for content in contents if isinstance(content, ModelFile)])
    other_contents = [content for content in contents if not isinstance(content, ModelFile)]
    current_origin = origin_of(current)
    current_models = current_origin.models if current_origin else ()

    batches: list[Batch] = []
    used_models: set[ModelFile] = set()
    for content in other_contents:
        with collect_problems(problems):
            if isinstance(content, Entries):
                applied = stacks
                batches += [pack_imported(content, [*current_models, *stack], context) for stack in applied]
            else:
                batch = content(context)
                accepted = (tuple(model for model in stack if accepts_model(batch, model)) for stack in stacks)
                applied = list(dict.fromkeys(accepted))
                batches += [with_models(batch, stack) if stack else batch for stack in applied]
            used_models |= {model for stack in applied for model in stack}

    for stack in stacks:
        with collect_problems(problems):
            if stack and current and not other_contents and all(accepts_model(current, model) for model in stack):
                batches.append(with_models(replace(current, context=context), stack))
            elif not used_models.issuperset(stack):
                batches.append(pack_imported(None, stack, context))
    return batches


def sets_options_of(batch: Batch, file: File) -> bool:
    """Whether this is a model file that can be applied to the batch's config."""
    model = read_source(file.source)
    return batch.config is not None and isinstance(model, ModelFile) and accepts_model(batch, model)


def model_files_of(batch: Batch) -> list[str]:
    origin = origin_of(batch)
    return [model.name for model in origin.models] if origin else []


def _require_model_file(file: File) -> ModelFile:
    if content := read_model(file.source):
        return content
    raise SeqvizError(
        f"{file.name}: this is not a model file. Give a Cosmos model YAML or config.json, a fine-tuning TOML, "
        "a Diffusers transformer config or a Qwen-VL config."
    )
