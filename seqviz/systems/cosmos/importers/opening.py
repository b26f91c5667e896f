"""The `Importer` of Cosmos's requests, datasets and model files."""

from collections.abc import Sequence
from dataclasses import replace

from seqviz.core.batch import Batch, PackContext
from seqviz.core.config.source import ConfigSource
from seqviz.core.errors import SeqvizError, collect_problems
from seqviz.formats.extensions import Pack
from seqviz.formats.files import File
from seqviz.systems.cosmos.importers.entries import Entries, read_json_lines, read_rows
from seqviz.systems.cosmos.importers.imported import origin_of, pack_imported, takes, with_models, with_rows
from seqviz.systems.cosmos.importers.models import ModelFile, read_model, rival_stacks

__all__ = ["pack_all", "pack_one", "read_lines", "read_source", "with_rows"]

Content = Entries | ModelFile | Pack

read_lines = read_json_lines


def read_source(source: ConfigSource) -> Entries | ModelFile | None:
    return read_rows(source) or read_model(source)


def pack_one(content: Content, files: Sequence[File], context: PackContext) -> Batch:
    models = [content] if isinstance(content, ModelFile) else []
    models += map(_model_file, files)
    if len(rival_stacks(models)) > 1:
        names = ", ".join(each.name for each in models)
        raise SeqvizError(f"{names}: two of these are model files of one kind, and would disagree. Give one of them.")
    if isinstance(content, ModelFile | Entries):
        return pack_imported(content if isinstance(content, Entries) else None, models, context)
    return with_models(content(context), models)


def pack_all(
    contents: Sequence[Content], context: PackContext, current: Batch | None, problems: list[str]
) -> list[Batch]:
    """Model files apply to the files beside them, else to `current`, else to a default batch.

    Requests and datasets also take the model files of `current`.
    """
    stacks = rival_stacks([each for each in contents if isinstance(each, ModelFile)])
    others = [each for each in contents if not isinstance(each, ModelFile)]
    earlier = origin.models if (origin := origin_of(current)) else ()
    batches: list[Batch] = []
    used: set[ModelFile] = set()
    for content in others:
        with collect_problems(problems):
            if isinstance(content, Entries):
                suited = stacks
                batches += [pack_imported(content, [*earlier, *stack], context) for stack in suited]
            else:
                batch = content(context)
                suited = list(dict.fromkeys(tuple(each for each in stack if takes(batch, each)) for stack in stacks))
                batches += [with_models(batch, stack) if stack else batch for stack in suited]
            used |= {model for stack in suited for model in stack}
    for stack in stacks:
        with collect_problems(problems):
            if stack and current and not others and all(takes(current, model) for model in stack):
                batches.append(with_models(replace(current, context=context), stack))
            elif not used.issuperset(stack):
                batches.append(pack_imported(None, stack, context))
    return batches


def _model_file(file: File) -> ModelFile:
    if content := read_model(file.source):
        return content
    raise SeqvizError(
        f"{file.name}: this is not a model file. Give a Cosmos model YAML or config.json, a fine-tuning TOML, "
        "a Diffusers transformer config or a Qwen-VL config."
    )
