"""All the work of one browser tab. Nothing here is shared between tabs, and all of it outlives a reload (tabs.py)."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from cachetools import LRUCache

from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError, collect_problems
from seqviz.core.masks.mask import Span
from seqviz.formats.config.writing import config_text
from seqviz.formats.configs import with_origin
from seqviz.formats.files import File
from seqviz.formats.links import View
from seqviz.formats.opening import open_file
from seqviz.ui.gallery import sample_named
from seqviz.ui.state.choices import PageChoices
from seqviz.ui.state.entries import MOST_WITH_WORK, Draft, Entries, Entry
from seqviz.ui.state.history import History, HistoryEntry
from seqviz.ui.state.messages import Messages
from seqviz.ui.state.session import session_state
from seqviz.ui.state.sorting import identity_of
from seqviz.ui.state.sources import Sources, derive, sources_of
from seqviz.ui.state.tokenizer_files import TokenizerFiles

T = TypeVar("T")

_MOST_MEMOS = 24
_MOST_CLOSED = 8
EDITOR_BYTES = 500_000


@dataclass
class Workspace:
    """The open batches of a tab, its device, and what its pages keep. Pages get it from `workspace()`."""

    entries: Entries = field(default_factory=Entries)
    current: int = 0  # the id of the open entry
    unopened: dict[str, Draft] = field(default_factory=dict)  # uploads that do not pack yet, by name
    fixing: str = ""  # the name of the one that is in the editor
    closed: tuple[Entry | Draft, ...] = ()  # the work that the user closed, latest last
    device: str = "cpu"
    history: History = field(default_factory=History)
    messages: Messages = field(default_factory=Messages)
    inbox: dict[str, tuple[File, ...]] = field(default_factory=dict)  # uploads that wait for a page, by its title
    page: str = ""  # the title of the page in view
    next_page: str = ""  # where an upload sends the user
    arriving: bool = False  # true until the first picture is on screen; what can wait is not drawn meanwhile
    followed: bool = False  # whether this run began by following an address
    uploaded_bytes: int = 0
    revision: int = 0  # grows when the batch changes; in a widget's key, it resets the widget
    needs_full_run: bool = False  # whether something has changed that a rerun of one panel would not show
    addressed_revision: int = 0  # the revision that the browser's address was last written for
    jumps: int = 0  # grows when Python, not the browser, moves the view
    _pages: dict[str, Any] = field(default_factory=dict)
    _memos: LRUCache[Hashable, Any] = field(default_factory=lambda: LRUCache(_MOST_MEMOS))

    # What is open

    @property
    def entry(self) -> Entry:
        return self.entries.by_id[self.current]

    @property
    def batch(self) -> Batch:
        return self.entry.batch

    @property
    def sources(self) -> Sources:
        return self.entry.sources

    @property
    def batches(self) -> dict[str, Batch]:
        """Every open batch by its name, oldest first."""
        return {entry.batch.name: entry.batch for entry in self.entries}

    @property
    def context(self) -> PackContext:
        """What a new file is opened with. A config may name the sound file of any open batch, and gets the newest."""
        attachments: dict[str, bytes] = {}
        for entry in self.entries:
            attachments |= entry.sources.opened.context.attachments
        return PackContext(self.device, None, attachments)

    @property
    def tokenizers(self) -> dict[str, TokenizerFiles]:
        """The different tokenizers of the open batches, each under the name of the first batch that has it."""
        found: dict[str, TokenizerFiles] = {}
        for entry in self.entries:
            if entry.sources.tokenizer and entry.sources.tokenizer_files not in found.values():
                found[entry.batch.name] = entry.sources.tokenizer_files
        return found

    @property
    def holds_work(self) -> bool:
        """Whether the user would lose anything with this tab that its address does not hold."""
        if self.uploaded_bytes or self.unopened or self.closed:
            return True
        return any(entry.holds_work for entry in self.entries)

    def partner(self, role: str) -> Entry | None:
        """Return the entry that the open batch is compared with: "b" on Compare, and "against" on Doctor."""
        return self.entries.by_id.get(self.entry.partners.get(role, 0))

    # Messages

    def trying(self, cause: str | None = None) -> AbstractContextManager[None]:
        """Turn a `SeqvizError` inside the block into a message, beside the widget with the key `cause`."""
        return self.messages.trying(cause)

    def say(self, notice: str) -> None:
        self.messages.notices.append(notice)

    # Opening and closing

    def open(self, batch: Batch, identity: Hashable = None) -> None:
        """Make `batch` the open one, with the tokenizer that it has. It never replaces one that holds work."""
        identity, tokenizer = identity or identity_of(batch), batch.context.tokenizer
        if tokenizer:
            identity = identity, tokenizer
        self.select(self._add(batch, identity, TokenizerFiles(tokenizer), uploaded=False, in_use=set()).id)

    def open_sample(self, key: str) -> None:
        with self.trying():
            file = sample_named(key).file
            batch = open_file(file, self.context)
            self.open(batch, identity_of(batch, [file]))

    def keep(self, batch: Batch, identity: Hashable, tokenizer: TokenizerFiles, *, uploaded: bool = False) -> Entry:
        """Add a batch without opening it."""
        return self._add(batch, identity, tokenizer, uploaded=uploaded, in_use=self._ids_in_use())

    def _add(
        self, batch: Batch, identity: Hashable, tokenizer: TokenizerFiles, *, uploaded: bool, in_use: set[int]
    ) -> Entry:
        """Add an entry for the batch, unless the same files are open already and have not been changed."""
        self._memos.clear()
        for entry in self.entries:
            if entry.identity == identity and not entry.changed:
                entry.uploaded |= uploaded
                return entry
        sources = sources_of(batch, self.device, tokenizer)
        entry = Entry(sources, derive(sources), identity, uploaded)
        self.entries.add(entry, in_use)
        if entry.batch.name != batch.name:
            self.say(f"“{batch.name}” is kept as it was, under Open batch. This one is “{entry.batch.name}”.")
        return entry

    def _ids_in_use(self) -> set[int]:
        return {self.current, *self.entry.partners.values()} if self.current in self.entries.by_id else set()

    def select(self, entry_id: int) -> None:
        self.current, self.fixing = entry_id, ""
        self.messages.leave()
        self._batch_changed()

    def close(self) -> None:
        """Close the upload that is being fixed, or else the open batch, unless it is the only one."""
        if self.fixing:
            self.discard()
        elif len(self.entries) > 1:
            entry = self.entries.by_id.pop(self.current)
            if entry.holds_work:
                self._remember_closed(entry)
            self.select(next(reversed(self.entries.by_id)))

    def _remember_closed(self, work: Entry | Draft) -> None:
        self.closed = (*self.closed, work)[-_MOST_CLOSED:]

    def reopen(self) -> None:
        """Bring back what was closed last, as it was."""
        if not self.closed:
            return
        work = self.closed[-1]
        if isinstance(work, Entry):
            self._restore(work)
        elif self.keep_for_fixing(work):
            self.closed, self.next_page = self.closed[:-1], "Home"

    def _restore(self, closed: Entry) -> None:
        entry = closed.copy()
        self.entries.add(entry, self._ids_in_use())
        self.closed = tuple(work for work in self.closed if not (isinstance(work, Entry) and work.id == entry.id))
        self.select(entry.id)
        with self.trying():
            self._derive(entry, entry.sources)

    # Changing the open batch's sources

    def change(self, **sources: Any) -> None:
        """Replace or remove some of the open batch's sources, as in `change(model_config=None)`."""
        self.use_sources(replace(self.sources, **sources))

    def override(self, changes: Mapping[str, Any]) -> None:
        """Add to the open batch's overrides, or to its key roles."""
        self.use_sources(self.sources.with_typed(changes))

    def update(self, batch: Batch) -> None:
        """Put another form of the open batch's file in its place, such as other rows. The other sources stay."""
        self.use_sources(self.sources.with_file(batch))

    def use_sources(self, sources: Sources, entry: Entry | None = None) -> None:
        """Derive the open batch, or that of `entry`, from these sources. After a `SeqvizError` nothing has changed."""
        entry = entry or self.entry
        self._derive(entry, sources)
        entry.edited, entry.undone = True, None
        # A finding is chosen by its number, which now means another one.
        entry.choices.pop("finding", None)

    def return_to(self, step: HistoryEntry) -> None:
        """Go to an earlier or later form of a batch, which may have been closed since."""
        if step.entry.id not in self.entries.by_id:
            closed = (work for work in self.closed if isinstance(work, Entry) and work.id == step.entry.id)
            self._restore(next(closed, step.entry))
        elif step.entry.id != self.current or self.fixing:
            self.select(step.entry.id)
        entry = self.entry
        before = entry.sources
        if self._on_device(step.sources) == self._on_device(before):
            return
        self._derive(entry, step.sources)
        if entry.undone is None and entry.edited:
            entry.undone = before
        elif entry.undone and self._on_device(entry.undone) == entry.sources:
            entry.undone = None

    def use_tokenizer(self, files: TokenizerFiles) -> None:
        """Give these files to the upload that is being fixed, or else to the open batch.

        Configs that the open batch is compared with get them too, unless they have a tokenizer of their own. Otherwise
        one side's captions would be measured, and the other's estimated.
        """
        if draft := self.unopened.get(self.fixing):
            self.unopened[self.fixing] = replace(draft, tokenizer_files=draft.tokenizer_files.updated_by(files))
        else:
            before = self.sources.tokenizer_files
            after = before.updated_by(files)
            self.change(tokenizer_files=after)
            for partner in filter(None, map(self.partner, self.entry.partners)):
                its_files = partner.sources.tokenizer_files
                if partner.batch.config and (not its_files or its_files == before):
                    self.use_sources(replace(partner.sources, tokenizer_files=after), partner)
        if self.draft:
            self.edit(self.draft.file.text())  # It may have lacked only the tokenizer.

    def use_device(self, device: str) -> None:
        """Move every batch. One that does not pack on this device stays as it was, and a message says why."""
        self.device = device
        problems: list[str] = []
        for entry in self.entries:
            with collect_problems(problems):
                self._derive(entry, entry.sources)
        self.messages.refuse(problems)

    def _derive(self, entry: Entry, sources: Sources) -> None:
        entry.derive_from(self.entries.with_free_name(self._on_device(sources), entry.id))
        self._batch_changed()

    def _on_device(self, sources: Sources) -> Sources:
        return replace(sources, device=self.device)

    def _batch_changed(self) -> None:
        self.revision += 1
        self.jumps += 1
        self.needs_full_run = True
        self._memos.clear()

    # The editor

    @property
    def draft(self) -> Draft | None:
        """The text in the editor, if it does not pack."""
        return self.unopened.get(self.fixing) or self.entry.draft

    def editor_file(self) -> File | None:
        """Return the text that the editor shows. A dump has none."""
        return self.draft.file if self.draft else self.config_file()

    def config_file(self) -> File | None:
        """Return the text that the open batch was packed from. A dump has none."""
        config = self.sources.opened.config
        if config is None:
            return None
        name = config.source.name if config.source and config.source.data == config.data else "config.yaml"
        return self.memo("text", lambda: File.of_text(name, config_text(config)))

    def edit(self, text: str, sounds: Mapping[str, bytes] | None = None) -> None:
        """Pack the editor's new text, with any further sound files. If it does not pack, it stays as a draft."""
        before = self.editor_file()
        file = File.of_text(before.name if before else "config.yaml", text)
        attachments = {**(self.draft.attachments if self.draft else {}), **(sounds or {})}
        given = self.unopened[self.fixing].tokenizer_files if self.fixing else self.sources.tokenizer_files
        try:
            if self.fixing:
                context = PackContext(self.device, given.tokenizer, {**self.context.attachments, **attachments})
                batch = open_file(file, context)
                entry = self.keep(batch, identity_of(batch), given, uploaded=True)
                del self.unopened[self.fixing]
                self.select(entry.id)
            else:
                self.rewrite(file, attachments)
                self.entry.draft = None
        except SeqvizError as error:
            draft = Draft(file, error.problems, attachments, given)
            if self.fixing:
                self.unopened[self.fixing] = draft
            else:
                self.entry.draft = draft

    def rewrite(self, file: File, sounds: Mapping[str, bytes] | None = None) -> None:
        """Pack the open batch from other text. It keeps its name, unless the text now gives another."""
        before = self.sources.opened
        attachments = {**self.context.attachments, **before.context.attachments, **(sounds or {})}
        batch = open_file(file, PackContext(self.device, self.sources.tokenizer, attachments))
        if before.config and batch.config and before.config.spec.name == batch.config.spec.name:
            batch = replace(batch, name=before.name)
        self.update(batch if batch.origin else with_origin(batch, before.origin))

    def keep_for_fixing(self, draft: Draft) -> bool:
        """Put an upload that did not open in the editor. Return False if it is not text, or there is no room."""
        file = draft.file
        if file.size > EDITOR_BYTES or len(self.unopened) >= MOST_WITH_WORK:
            return False
        with suppress(SeqvizError):
            text = File.of_text(file.name, file.text())
            name, number = file.name, 1
            while name in self.unopened and self.unopened[name].file.content != text.content:
                number += 1
                name = f"{file.name} ({number})"
            self.unopened[name], self.fixing = replace(draft, file=text), name
            return True
        return False

    def set_draft_aside(self) -> None:
        """Take the open batch's text that does not pack out of the editor. `reopen` brings it back."""
        if self.entry.draft:
            self._remember_closed(self.entry.draft)
        self.entry.draft, self.fixing = None, ""

    def discard(self) -> None:
        """Drop the text that does not pack. If it was an upload, `reopen` brings it back with what was typed."""
        if self.fixing in self.unopened:
            self._remember_closed(self.unopened.pop(self.fixing))
        else:
            self.entry.draft = None
        self.fixing = ""

    # The view

    @property
    def view(self) -> View:
        """Where the user is looking on the page in view. It never lies outside the batch that the page draws."""
        return self.entry.views.get(self.page, self.batch)

    @property
    def marked(self) -> tuple[int, ...]:
        return self.entry.marked

    def look(self, **changes: Any) -> None:
        """Change fields of the view. Charts that the user did not just move follow it."""
        self.entry.views.set(self.page, replace(self.view, **changes))

    def look_at(self, batch: Batch) -> None:
        """Say that the page in view draws this batch in place of the open one, so that its view may cover it."""
        self.entry.views.draw_instead(self.page, batch)

    def jump(self, span: Span | None, page: str | None = None) -> None:
        """Zoom to these tokens, as queries and as keys. Name a `page` to prepare it before switching to it."""
        views = self.entry.views
        if page is None:
            self.look(q=span, k=span)
        else:
            views.set(page, replace(views.get(page, self.batch), q=span, k=span, declared=False))
        self.jumps += 1

    def point_at(self, tokens: Sequence[int]) -> None:
        """Mark tokens in red, and bring them into view with a little around them."""
        self.entry.marked = tuple(tokens)
        if tokens:
            room = max(8, (max(tokens) - min(tokens)) // 4)
            self.jump((max(0, min(tokens) - room), min(self.batch.layout.length, max(tokens) + 1 + room)))

    # What pages keep

    @property
    def choices(self) -> PageChoices:
        """The pages' settings for the open batch. Those that the page in view uses travel in its link."""
        return PageChoices(self.entry.choices, self.entry.choices_used.setdefault(self.page, set()))

    @property
    def batch_state(self) -> dict[str, Any]:
        """What pages keep for the open batch that no link can hold, such as an upload."""
        return self.entry.state

    def page_state(self, name: str, make: Callable[[], T]) -> T:
        """Return what a page keeps whichever batch is open. `make` gives its first value."""
        if name not in self._pages:
            self._pages[name] = make()
        return self._pages[name]

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, and remember it until the open batch changes or newer results crowd it out."""
        if key not in self._memos:
            self._memos[key] = compute()
        return self._memos[key]

    def latest(self, slot: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Like `memo`, for large results: each slot keeps only the result for its latest key."""
        kept: dict[Hashable, T] = self.memo(slot, dict)
        if key not in kept:
            kept.clear()
            kept[key] = compute()
        return kept[key]

    def forget_results(self) -> None:
        self._memos = LRUCache(_MOST_MEMOS)

    def copy(self) -> "Workspace":
        """Copy the work for a tab that was reloaded or duplicated. Sources never change, so the two share them."""
        return replace(
            self,
            entries=Entries({entry.id: entry.copy() for entry in self.entries}),
            unopened=dict(self.unopened),
            history=History(dict(self.history.steps)),
            messages=Messages(),
            inbox=dict(self.inbox),
            _pages={name: copy.copy(state) for name, state in self._pages.items()},
            _memos=LRUCache(_MOST_MEMOS),
        )


def workspace() -> Workspace:
    """Return the work of the tab whose page is being drawn."""
    state = session_state()
    if "workspace" not in state:
        state["workspace"] = Workspace()
    return state["workspace"]
