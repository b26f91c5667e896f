"""Taking any files, and sending each where it belongs."""

from collections.abc import Mapping, Sequence
from typing import Any

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.model.config import known_fields, model_config_from
from seqviz.formats.files import File
from seqviz.formats.opening import Opened, context_in, open_files
from seqviz.scanning.storage import is_part
from seqviz.ui.state import sorting
from seqviz.ui.state.entries import Entry
from seqviz.ui.state.messages import TOP
from seqviz.ui.state.workspace import Workspace

TYPED_FACTS = "typed facts"  # in an entry's state: the names of those that the user typed
MODEL_CONFIG = "model config"  # and the whole of a model's config.json, from which a miniature is built


def take_files(space: Workspace, files: Sequence[File]) -> None:
    """The first batch among them becomes the open one. A bad file does not keep the others from opening."""
    if any(map(is_part, files)):
        space.inbox["Run"], space.next_page = tuple(files), "Run"
        return
    tables = [file for file in files if sorting.is_table(file)]
    files = [file for file in files if file not in tables]
    files = _without_awaited_sounds(space, files)
    model_config = [file for file in files if sorting.holds_facts(file)]
    current = space.batch if space.entries else None
    opened = open_files([file for file in files if file not in model_config], space.context, current)
    receivers = opened.batches or ((current,) if current else ())
    if model_config and not (receivers and all(batch.config is None for batch in receivers)):
        # Beside a config or a request, a model's file is for the importer, which sets the packer's options from it.
        opened, model_config = open_files(files, space.context, current), []

    problems = {file: _problems_of(file, opened) for file in files}
    tables += [file for file in files if problems[file] and sorting.may_be_table(file)]
    if opened.context.tokenizer is not space.context.tokenizer:
        space.use(opened.context)
        if opened.context.tokenizer and not opened.batches:
            space.say(f"{opened.context.tokenizer.name} is now the tokenizer of every open batch.")
    space.context = opened.context
    entries = _keep_batches(space, opened, files)
    for entry in reversed(entries):
        space.select(entry.id)
        add_facts_from(space, model_config)
    if not entries:
        add_facts_from(space, model_config)
    if len(entries) > 1:
        entries[0].partners["b"] = entries[1].id

    explained = {problem for file in tables for problem in problems.get(file, ())}
    for file in reversed(files):
        if file not in tables and problems[file] and space.keep_for_fixing(file, problems[file]):
            explained |= set(problems[file])
    space.messages.refuse(problem for problem in opened.problems if problem not in explained)
    if tables:
        space.inbox["Plan"], space.next_page = tuple(tables), "Plan"


def problems_with(files: Sequence[File]) -> tuple[str, ...]:
    """What a new tab would say of these files."""
    take_files(space := Workspace(), files)
    drafts = (problem for draft in reversed(space.unopened.values()) for problem in draft.problems)
    return (*drafts, *space.messages.of(TOP))


def _problems_of(file: File, opened: Opened) -> tuple[str, ...]:
    return tuple(problem for problem in opened.problems if problem.startswith(f"{file.name}:"))


def _keep_batches(space: Workspace, opened: Opened, files: Sequence[File]) -> list[Entry]:
    entries = []
    for batch in opened.batches:
        with space.trying():
            source = sorting.source_of(batch, files)
            # A config that was edited here and is dropped in again is wanted as it is on disk.
            is_text = bool(batch.config and batch.config.source and batch.config.source.name in {f.name for f in files})
            earlier = next((each for each in space.entries if each.source == source and each.changed), None)
            if earlier and not is_text:
                space.say(f"“{earlier.batch.name}” was open already, and keeps your changes.")
                entries.append(earlier)
            else:
                entries.append(space.keep(_with_own_facts(space, batch), source, uploaded=True))
    return list(dict.fromkeys(entries))


def _with_own_facts(space: Workspace, batch: Batch) -> Batch:
    """A model file that is dropped on a config makes a new batch of it, which the user's facts hold for too."""
    is_derived = bool(space.entries) and batch.origin is not None and batch.name.startswith(space.batch.name)
    return batch.with_context(space.batch.overrides) if is_derived else batch


def _without_awaited_sounds(space: Workspace, files: Sequence[File]) -> list[File]:
    """Gives sound files to the config that names them, unless a config came with them."""
    if not space.entries or not all(map(sorting.is_attachable, files)):
        return list(files)
    given = {file.name: file for file in files}
    for name, draft in reversed(space.unopened.items()):
        if wanted := [file for file in files if file.name in draft.file.text()]:
            space.context = open_files(wanted, space.context).context
            space.fixing = name
            space.edit(draft.file.text())
            return [file for file in files if file not in wanted]
    for entry in (space.entry, *reversed(list(space.entries))):
        text = entry.draft.file.text() if entry.draft else ""
        if wanted := [file for name, file in given.items() if name in text or name in sorting.files_named(entry.batch)]:
            _give_sounds(space, entry, wanted)
            return [file for file in files if file not in wanted]
    return list(files)


def _give_sounds(space: Workspace, entry: Entry, files: Sequence[File]) -> None:
    space.select(entry.id)
    attached = {file.name: file.read() for file in files}
    if entry.draft:
        space.context = open_files(files, space.context).context
        space.edit(entry.draft.file.text())
    elif not attached.items() <= entry.batch.context.attachments.items() and (text := space.config_file()):
        space.rewrite(text, attached)
    space.say(f"{', '.join(attached)} went to “{space.batch.name}”, whose config names it.")


def add_facts_from(space: Workspace, files: Sequence[File]) -> None:
    """To the open batch. What the user typed stands, and a null says nothing."""
    for file in files:
        with space.trying():
            given = {name: value for name, value in known_fields(context_in(file)).items() if value is not None}
            if not given:
                raise SeqvizError(f"{file.name}: it states no fact that seqviz uses. Give the model's config.json.")
            typed = {name: space.batch.overrides.get(name) for name in space.batch_state.get(TYPED_FACTS, ())}
            typed = {name: value for name, value in typed.items() if value not in (None, "")}
            with error_location(file.name):
                space.update(space.batch.with_context(given | typed))
            if "model_type" in context_in(file):
                space.batch_state[MODEL_CONFIG] = context_in(file)
            space.say(f"{file.name} gave “{space.batch.name}” its facts.{_overruled(given, typed)}")


def _overruled(given: Mapping[str, Any], typed: Mapping[str, Any]) -> str:
    theirs, ours = model_config_from(given), model_config_from(typed)
    names = [name for name in typed if name in given and getattr(theirs, name) != getattr(ours, name)]
    return "".join(f" It says that {name} is {given[name]}, but what you typed stands." for name in names)
