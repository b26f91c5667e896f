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
from seqviz.formats.configs import repacked, with_origin
from seqviz.formats.files import File
from seqviz.formats.links import View
from seqviz.formats.opening import open_file
from seqviz.ui.gallery import sample_named
from seqviz.ui.state.choices import PageChoices
from seqviz.ui.state.entries import MOST_WITH_WORK, Draft, Entries, Entry
from seqviz.ui.state.history import History, HistoryEntry
from seqviz.ui.state.messages import Messages
from seqviz.ui.state.session import session_state
from seqviz.ui.state.sorting import source_of

T = TypeVar("T")

_MOST_MEMOS = 24
EDITOR_BYTES = 500_000


@dataclass
class Workspace:
    entries: Entries = field(default_factory=Entries)
    current: int = 0  # the id of the open entry
    unopened: dict[str, Draft] = field(default_factory=dict)  # uploads that do not pack yet, by name
    fixing: str = ""  # the one of them that is in the editor
    context: PackContext = field(default_factory=PackContext)
    history: History = field(default_factory=History)
    messages: Messages = field(default_factory=Messages)
    inbox: dict[str, tuple[File, ...]] = field(default_factory=dict)  # uploads that wait for a page, by its title
    page: str = ""  # the title of the one in view
    next_page: str = ""  # where an upload sends the user
    arriving: bool = False  # until the first picture is on screen; what can wait is not drawn meanwhile
    followed: bool = False  # whether this run began by following an address
    uploaded_bytes: int = 0
    revision: int = 0  # grows when the batch changes; in a widget's key, it resets the widget
    jumps: int = 0  # grows when Python, not the browser, moves the view
    _pages: dict[str, Any] = field(default_factory=dict)
    _memos: LRUCache[Hashable, Any] = field(default_factory=lambda: LRUCache(_MOST_MEMOS))

    @property
    def entry(self) -> Entry:
        return self.entries.by_id[self.current]

    @property
    def batch(self) -> Batch:
        return self.entry.batch

    @property
    def batches(self) -> dict[str, Batch]:
        """By name, oldest first."""
        return {entry.batch.name: entry.batch for entry in self.entries}

    @property
    def view(self) -> View:
        return self.entry.view

    @property
    def marked(self) -> tuple[int, ...]:
        return self.entry.marked

    @property
    def choices(self) -> PageChoices:
        """The pages' settings for the open batch. Those that the page in view uses travel in its link."""
        return PageChoices(self.entry.choices, self.entry.choices_used.setdefault(self.page, set()))

    @property
    def batch_state(self) -> dict[str, Any]:
        """What pages keep for the open batch that no link can hold, such as an upload."""
        return self.entry.state

    def page_state(self, name: str, make: Callable[[], T]) -> T:
        """What a page keeps whichever batch is open."""
        if name not in self._pages:
            self._pages[name] = make()
        return self._pages[name]

    @property
    def draft(self) -> Draft | None:
        return self.unopened.get(self.fixing) or self.entry.draft

    @property
    def holds_work(self) -> bool:
        return bool(self.uploaded_bytes or self.unopened) or any(entry.holds_work for entry in self.entries)

    def trying(self, cause: str | None = None) -> AbstractContextManager[None]:
        """Bad input becomes a message, beside the widget with the key `cause`, and the open batch stays."""
        return self.messages.trying(cause)

    def say(self, notice: str) -> None:
        self.messages.notices.append(notice)

    def open(self, batch: Batch, source: Hashable = None) -> None:
        """Make `batch` the open one. It never takes the place of one that holds work."""
        self.select(self._add(batch, source or source_of(batch), uploaded=False, in_use=set()).id)

    def keep(self, batch: Batch, source: Hashable = None, *, uploaded: bool = False) -> Entry:
        """Add a batch without opening it."""
        return self._add(batch, source or source_of(batch), uploaded=uploaded, in_use=self._in_use())

    def _add(self, batch: Batch, source: Hashable, *, uploaded: bool, in_use: set[int]) -> Entry:
        """If the batch is open already and unchanged, that entry stands for it."""
        entry = next((each for each in self.entries if each.source == source and not each.changed), None)
        if entry:
            entry.uploaded |= uploaded
            entry.batch = self.entries.named(batch, entry.id)
        else:
            self.entries.add(entry := Entry(batch, source, uploaded), in_use)
            if entry.batch.name != batch.name:
                self.say(f"“{batch.name}” is kept as it was, under Open batch. This one is “{entry.batch.name}”.")
        self._memos.clear()
        return entry

    def _in_use(self) -> set[int]:
        return {self.current, *self.entry.partners.values()} if self.current in self.entries.by_id else set()

    def select(self, entry_id: int) -> None:
        self.current, self.fixing = entry_id, ""
        self.messages.leave()
        self._changed()

    def close(self) -> None:
        """The open batch, unless it is the only one. Back opens it again."""
        if self.fixing:
            self.discard()
        elif len(self.entries) > 1:
            del self.entries.by_id[self.current]
            self.select(next(reversed(self.entries.by_id)))

    def partner(self, role: str) -> Entry | None:
        return self.entries.by_id.get(self.entry.partners.get(role, 0))

    def update(self, batch: Batch) -> None:
        """Put a changed form of the open batch in its place. The view stays if the length did."""
        self._put(batch)
        self.entry.edited, self.entry.undone = True, None

    def return_to(self, step: HistoryEntry) -> None:
        """An earlier or later form of a batch, which may have been closed since."""
        if step.entry.id not in self.entries.by_id:
            self.entries.add(step.entry.copy(), self._in_use())
        if step.entry.id != self.current or self.fixing:
            self.select(step.entry.id)
        if (entry := self.entry).batch is not step.batch:
            entry.undone = entry.undone or (entry.batch if entry.edited else None)
            self._put(step.batch)
            if entry.undone is step.batch:
                entry.undone = None
            own = step.batch.context
            if own.tokenizer is not self.context.tokenizer or own.device != self.context.device:
                self.use(self.context)

    def _put(self, batch: Batch) -> None:
        entry = self.entry
        same_length = entry.batch.layout.length == batch.layout.length
        entry.view, entry.marked = entry.view.fitted(batch) if same_length else View(), ()
        entry.batch = self.entries.named(batch, entry.id)
        self._changed()

    def _changed(self) -> None:
        self.revision += 1
        self.jumps += 1
        self._memos.clear()

    def open_sample(self, key: str) -> None:
        with self.trying():
            file = sample_named(key).file
            batch = open_file(file, self.context)
            self.open(batch, source_of(batch, [file]))

    def editor_file(self) -> File | None:
        """The text that the editor shows, if the open batch has any."""
        return self.draft.file if self.draft else self.config_file()

    def config_file(self) -> File | None:
        """The text of the open batch as it is packed."""
        config = self.batch.config
        if config is None:
            return None
        name = config.source.name if config.source and config.source.data == config.data else "config.yaml"
        return self.memo("text", lambda: File.of_text(name, config_text(config)))

    def edit(self, text: str) -> None:
        """Text that does not pack stays in the editor, with its problems."""
        before = self.editor_file()
        file = File.of_text(before.name if before else "config.yaml", text)
        try:
            if self.fixing:
                entry = self.keep(open_file(file, self.context), uploaded=True)
                del self.unopened[self.fixing]
                self.select(entry.id)
            else:
                self.rewrite(file)
                self.entry.draft = None
        except SeqvizError as error:
            if self.fixing:
                self.unopened[self.fixing] = Draft(file, error.problems)
            else:
                self.entry.draft = Draft(file, error.problems)

    def rewrite(self, file: File, attachments: Mapping[str, bytes] | None = None) -> None:
        """Pack the open batch from other text. It keeps its facts, and its name unless the text now gives another."""
        before = self.batch
        attached = {**self.context.attachments, **before.context.attachments, **(attachments or {})}
        batch = open_file(file, replace(self.context, attachments=attached))
        if before.config and batch.config and before.config.spec.name == batch.config.spec.name:
            batch = replace(batch, name=before.name)
        self.update((batch if batch.origin else with_origin(batch, before.origin)).with_context(before.overrides))

    def keep_for_fixing(self, file: File, problems: tuple[str, ...]) -> bool:
        """Puts an upload that did not open in the editor, if it is text and small enough."""
        with suppress(SeqvizError):
            if file.size <= EDITOR_BYTES and len(self.unopened) < MOST_WITH_WORK:
                text, name, number = File.of_text(file.name, file.text()), file.name, 1
                while name in self.unopened and self.unopened[name].file.content != text.content:
                    name = f"{file.name} ({(number := number + 1)})"
                self.unopened[name], self.fixing = Draft(text, problems), name
                return True
        return False

    def discard(self) -> None:
        """The text that does not pack."""
        if self.unopened.pop(self.fixing, None) is None:
            self.entry.draft = None
        self.fixing = ""

    def use(self, context: PackContext) -> None:
        """Pack everything again on another device, or with another tokenizer. What fails to stays as it was."""
        problems: list[str] = []
        self.context = context
        for entry in self.entries:
            with collect_problems(problems):
                batch = repacked(entry.batch, replace(context, attachments=entry.batch.context.attachments))
                entry.batch, entry.view, entry.marked = batch, entry.view.fitted(batch), ()
        self.messages.refuse(problems)
        self._changed()

    def look(self, **changes: Any) -> None:
        """Change the view. Charts that the user did not just move follow it."""
        self.entry.view = replace(self.view, **changes)

    def jump(self, span: Span | None) -> None:
        """Move the picture to these tokens, as queries and as keys."""
        self.look(q=span, k=span)
        self.jumps += 1

    def point_at(self, tokens: Sequence[int]) -> None:
        """Mark tokens in red, and bring them into view with a little around them."""
        self.entry.marked = tuple(tokens)
        if tokens:
            room = max(8, (max(tokens) - min(tokens)) // 4)
            self.jump((max(0, min(tokens) - room), min(self.batch.layout.length, max(tokens) + 1 + room)))

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, remembered until the open batch changes or newer results crowd it out."""
        if key not in self._memos:
            self._memos[key] = compute()
        return self._memos[key]

    def latest(self, slot: str, key: Hashable, compute: Callable[[], T]) -> T:
        """As `memo`, for large results: each slot keeps only the one for its latest key."""
        kept: dict[Hashable, T] = self.memo(slot, dict)
        if key not in kept:
            kept.clear()
            kept[key] = compute()
        return kept[key]

    def forget_results(self) -> None:
        self._memos = LRUCache(_MOST_MEMOS)

    def copy(self) -> "Workspace":
        """For a tab that was reloaded or duplicated. Batches and files never change, so the two share them."""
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
    state = session_state()
    if "workspace" not in state:
        state["workspace"] = Workspace()
    return state["workspace"]
