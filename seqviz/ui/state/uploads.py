"""Taking any files, and sending each where it belongs. Every uploader of the app ends up in `take_files`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PureWindowsPath

from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.model.config import model_config_from
from seqviz.formats.configs import config_of
from seqviz.formats.extensions import IMPORTERS
from seqviz.formats.files import File
from seqviz.formats.opening import Opened, context_in, open_files
from seqviz.ui.state.entries import Draft, Entry
from seqviz.ui.state.messages import TOP
from seqviz.ui.state.sorting import Kind, holds_q_and_k, identity_of, kind_of, may_be_table
from seqviz.ui.state.sources import SettingsFile, files_named
from seqviz.ui.state.tokenizer_files import TokenizerFiles
from seqviz.ui.state.workspace import Workspace

REPLACEMENT = "replacement"
"""The role of a file that takes the place of the open batch's file, and keeps its other sources."""


def take_files(space: Workspace, files: Sequence[File], role: str = "") -> None:
    """Send each file to the source or the page that reads its kind. A bad file does not keep the others from opening.

    Args:
        space: The tab's work.
        files: The files that were given together. A model's config or a tokenizer among them goes to the batches
            among them, or to the open batch if there are none.
        role: What becomes of the first batch. By default it is opened. With `REPLACEMENT` it replaces the open batch's
            file. With a partner's role, such as "b", it is what the open batch is compared with.
    """
    kinds = {file: kind_of(file) for file in files}

    def of_kind(*wanted: Kind) -> list[File]:
        return [file for file in files if kinds[file] in wanted]

    if of_kind(Kind.RUN):
        # The other files of a run's folder are the batches that it kept.
        _send_to_page(space, "Run", files)
        return
    if unneeded := of_kind(Kind.NOT_NEEDED):
        space.say(f"{_names(unneeded)} went unused. Of a model's folder, seqviz reads the config and the tokenizer.")
    given = TokenizerFiles()
    with space.trying():
        given = TokenizerFiles.read(of_kind(Kind.TOKENIZER))
    # A file that replaces the open batch's, or is compared with it, is read with that batch's tokenizer.
    tokenizer = space.sources.tokenizer_files.updated_by(given) if role else given
    context = replace(space.context, tokenizer=tokenizer.tokenizer)

    to_open = of_kind(Kind.OTHER, Kind.SOUND)
    if not of_kind(Kind.OTHER):
        to_open = _without_awaited_sounds(space, to_open, role)
    settings = of_kind(Kind.MODEL_CONFIG, Kind.CONTEXT)
    tables = of_kind(Kind.TABLE)

    current = space.sources.opened if space.entries else None
    opened = open_files(to_open, context, current)
    batches = opened.batches
    # An importer's model file sets the options of a config. A dump has none, and takes it as the model's config.
    receivers = batches or ((current,) if current else ())
    model_files = [file for file in settings if _is_importers(file)]
    if model_files and (not receivers or any(batch.config for batch in receivers)):
        to_open += model_files
        opened = open_files(to_open, context, current)
        batches = tuple(batch if batch.config else batch.with_overrides({}) for batch in opened.batches)

    # Model files alone change the open config in place, so that it keeps its edits and its other sources.
    if current and len(batches) == 1 and all(_sets_options_of(current, file) for file in to_open):
        role = role or REPLACEMENT
    entries = _place_batches(space, batches, to_open, role, given)
    tables += _take_failures(space, to_open, opened, tokenizer)
    if tables:
        _send_to_page(space, "Plan", [*tables, *(of_kind(Kind.TOKENIZER) if given else ())])
    if given and (entries or not (tables or of_kind(Kind.OTHER))):
        with space.trying():
            _give_tokenizer(space, entries, given, of_kind(Kind.TOKENIZER))
    if not entries and space.entries:
        entries = [space.entry]
    for file in settings:
        with space.trying():
            if file not in to_open:
                _give_settings(space, entries, file, kinds[file])
            elif dumps := [entry for entry in entries if entry.batch.config is None]:
                _give_settings(space, dumps, file, kinds[file])


def problems_with(files: Sequence[File]) -> tuple[str, ...]:
    """Return the problems that a new tab would report for these files."""
    space = Workspace()
    take_files(space, files)
    of_drafts = (problem for draft in reversed(space.unopened.values()) for problem in draft.problems)
    return (*of_drafts, *space.messages.of(TOP))


def _names(files: Sequence[File]) -> str:
    return ", ".join(file.name for file in files)


def _send_to_page(space: Workspace, title: str, files: Sequence[File]) -> None:
    space.inbox[title], space.next_page = tuple(files), title


def _give_tokenizer(space: Workspace, entries: Sequence[Entry], given: TokenizerFiles, files: Sequence[File]) -> None:
    """Give a tokenizer to the batches that came with it, or else to the one in view."""
    if entries:
        for entry in entries:
            # A new batch has it already. One that was open before does not.
            tokenizer = entry.sources.tokenizer_files.updated_by(given)
            if tokenizer != entry.sources.tokenizer_files:
                space.use_sources(replace(entry.sources, tokenizer_files=tokenizer), entry)
    elif space.entries:
        space.use_tokenizer(given)
    else:
        raise SeqvizError(f"{_names(files)}: a tokenizer holds no batch. Give it with a dump or a config.")

    if not (given.main or space.sources.tokenizer):
        space.say(f"{_names(files)} will apply once you add the tokenizer.json.")
    elif not space.fixing:
        names = " and ".join(f"“{entry.batch.name}”" for entry in entries or [space.entry])
        space.say(f"The tokenizer of {names} now comes from {_names(files)}.")


# Batches


def _is_importers(file: File) -> bool:
    try:
        return any(importer.read_source(file.source) is not None for importer in IMPORTERS.contributions())
    except SeqvizError:
        return True  # It is the importer that refuses it, and opening the file will say why.


def _sets_options_of(batch: Batch, file: File) -> bool:
    """Whether this is a model file that an importer applies to the batch's config."""
    with suppress(SeqvizError):
        return any(importer.sets_options_of(batch, file) for importer in IMPORTERS.contributions())
    return False


def model_files_of(batch: Batch) -> list[str]:
    """Return the names of the model files that an importer has applied to this batch's config."""
    return [name for importer in IMPORTERS.contributions() for name in importer.model_files_of(batch)]


def _place_batches(
    space: Workspace, batches: Sequence[Batch], files: Sequence[File], role: str, given: TokenizerFiles
) -> list[Entry]:
    """Add the batches to the tab, give the first its role, and return their entries."""
    entries: list[Entry] = []
    if role == REPLACEMENT and batches:
        with space.trying():
            tokenizer = space.sources.tokenizer_files.updated_by(given)
            space.use_sources(replace(space.sources, batch_name="", tokenizer_files=tokenizer).with_file(batches[0]))
            space.set_draft_aside()
            space.entry.identity = identity_of(batches[0], files)
            entries.append(space.entry)
        batches = batches[1:]
    for batch in batches:
        with space.trying():
            entry = _entry_for(space, batch, files, role, given)
            if entry not in entries:
                entries.append(entry)
    if not entries or role == REPLACEMENT:
        return entries
    if role:
        space.entry.partners[role] = entries[0].id
    else:
        space.select(entries[0].id)
        if len(entries) > 1:
            entries[0].partners["b"] = entries[1].id
    return entries


def _entry_for(space: Workspace, batch: Batch, files: Sequence[File], role: str, given: TokenizerFiles) -> Entry:
    """Return a new entry for a batch, or the one that holds the user's changes to the same files."""
    identity = identity_of(batch, files)
    if role:
        # Two configs' captions must be measured alike, but a dump's ids may be another model's.
        tokenizer = space.sources.tokenizer_files.updated_by(given) if batch.config else given
        # The open batch's own file can be its partner too, and must not be taken for it.
        return space.keep(batch, (role, space.current, identity), tokenizer, uploaded=True)

    # A config that was edited here and is dropped in again is wanted as it is on disk.
    text = batch.config.source if batch.config else None
    if not (text and any(file.name == text.name for file in files)):
        for entry in space.entries:
            has_same_models = model_files_of(entry.sources.opened) == model_files_of(batch)
            if entry.identity == identity and entry.changed and has_same_models:
                space.say(f"“{entry.batch.name}” was open already, and keeps your changes.")
                return entry
    return space.keep(batch, identity, given, uploaded=True)


def _take_failures(space: Workspace, files: Sequence[File], opened: Opened, tokenizer: TokenizerFiles) -> list[File]:
    """Deal with the files that did not open as batches. Return those that may be tables."""
    tables: list[File] = []
    unexplained = list(opened.problems)
    for file in reversed(files):
        problems = tuple(problem for problem in opened.problems if problem.startswith(f"{file.name}:"))
        if not problems:
            continue
        if may_be_table(file):
            tables.insert(0, file)
        elif holds_q_and_k(file):
            _send_to_page(space, "Probe", [file])
        else:
            named = _sounds_named_in(file)
            sounds = {name: content for name, content in opened.context.attachments.items() if name in named}
            if not space.keep_for_fixing(Draft(file, problems, sounds, tokenizer)):
                continue
            space.next_page = "Home"
        unexplained = [problem for problem in unexplained if problem not in problems]
    space.messages.refuse(unexplained)
    return tables


# Sound files


def _sounds_named_in(config: File) -> set[str]:
    """Return the names of the files that a config's text refers to. Text that cannot be read names none."""
    try:
        return {PureWindowsPath(name).name for name in config_of(config.source.data).spec.files()}
    except SeqvizError:
        return set()


def _without_awaited_sounds(space: Workspace, files: Sequence[File], role: str) -> list[File]:
    """Give sound files to a config that is missing them, and return the rest, which become batches of their own.

    A sound that a batch already has is never overwritten by one of the same name, unless the user is replacing it.
    """
    if not files or not space.entries:
        return list(files)
    if role == REPLACEMENT and (text := space.editor_file()):
        wanted = [file for file in files if file.name in files_named(space.sources.opened)]
        if wanted:
            return _give_sounds(space, text, wanted, files)
    for name, draft in reversed(list(space.unopened.items())):
        named = _sounds_named_in(draft.file)
        if wanted := [file for file in files if file.name in named]:
            space.fixing = name
            return _give_sounds(space, draft.file, wanted, files)
    for entry in (space.entry, *reversed(list(space.entries))):
        if entry.draft:
            missing = _sounds_named_in(entry.draft.file) - entry.sources.opened.context.attachments.keys()
            if wanted := [file for file in files if file.name in missing]:
                space.select(entry.id)
                return _give_sounds(space, entry.draft.file, wanted, files)
    return list(files)


def _give_sounds(space: Workspace, config: File, wanted: Sequence[File], files: Sequence[File]) -> list[File]:
    """Pack the config in the editor with the `wanted` sounds, and return the other `files`."""
    with space.trying():
        space.edit(config.text(), {file.name: file.read() for file in wanted})
        space.say(f"{_names(wanted)} went to {config.name}, which names it.")
    return [file for file in files if file not in wanted]


# A model's config, or a context


def _give_settings(space: Workspace, entries: Sequence[Entry], file: File, kind: Kind) -> None:
    """Make a file the model's config, or the context file, of these batches. It replaces the last one whole."""
    settings = SettingsFile(file.name, context_in(file))
    if not settings.fields:
        raise SeqvizError(f"{file.name}: it states nothing that seqviz uses. Give the model's config.json.")
    if not entries:
        raise SeqvizError(f"{file.name}: it describes a model, and holds no batch. Give it with a dump or a config.")
    source, words = ("model_config", "model's config") if kind is Kind.MODEL_CONFIG else ("context_file", "context")
    for entry in entries:
        with error_location(file.name):
            space.use_sources(replace(entry.sources, **{source: settings}), entry)  # type: ignore[arg-type]
        space.say(f"{file.name} is now the {words} of “{entry.batch.name}”.{_overruled(settings, entry)}")


def _overruled(settings: SettingsFile, entry: Entry) -> str:
    """Return a sentence for each value of the file that the user has overridden."""
    stated, typed = model_config_from(settings.fields), model_config_from(entry.sources.overrides)
    sentences = ""
    for name, value in settings.fields.items():
        if name in entry.sources.overrides and getattr(stated, name) != getattr(typed, name):
            sentences += f" It says that {name} is {value}, but what you typed stands."
    return sentences
