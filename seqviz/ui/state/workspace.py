"""What one browser tab has open. Nothing here is shared between tabs."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import streamlit as st
from cachetools import LRUCache

from seqviz.batch import Batch, PackContext
from seqviz.config.writing import config_text
from seqviz.errors import SeqvizError
from seqviz.inputs.configs import repacked, with_origin
from seqviz.inputs.files import File
from seqviz.inputs.gallery import sample_named
from seqviz.inputs.links import View
from seqviz.inputs.opening import open_file, open_files
from seqviz.masks.mask import Span

T = TypeVar("T")

_MOST_BATCHES = 12
_MOST_MEMOS = 24
EDITOR_BYTES = 500_000


@dataclass
class Workspace:
    batches: dict[str, Batch] = field(default_factory=dict)  # by name, oldest first
    current: str = ""
    opened_together: frozenset[str] = frozenset()  # the names from the last upload
    context: PackContext = field(default_factory=PackContext)
    draft: File | None = None  # text that does not pack yet; it stays in the editor
    problems: tuple[str, ...] = ()  # why the last thing that the user tried did not open
    view: View = field(default_factory=View)
    marked: tuple[int, ...] = ()  # tokens that a finding points at
    choices: dict[str, str] = field(default_factory=dict)  # a page's own settings, kept in the address
    revision: int = 0  # grows when the batch or its text changes; in a widget's key, it resets the widget
    jumps: int = 0  # grows when Python, not the browser, moves the view
    _memos: LRUCache[Hashable, Any] = field(default_factory=lambda: LRUCache(_MOST_MEMOS))

    @property
    def batch(self) -> Batch:
        return self.batches[self.current]

    def open(self, batch: Batch) -> None:
        """Make `batch` the open one. It takes the place of an earlier one of the same name."""
        self.keep(batch)
        self.select(batch.name)

    def keep(self, batch: Batch) -> None:
        """Add a batch without opening it. The oldest makes room."""
        self.batches.pop(batch.name, None)
        self.batches[batch.name] = batch
        if len(self.batches) > _MOST_BATCHES:
            del self.batches[next(name for name in self.batches if name != self.current)]
        self._memos.clear()

    def select(self, name: str) -> None:
        self.current, self.draft, self.problems = name, None, ()
        self.view, self.marked, self.choices = View(), (), {}
        self.revision += 1
        self.jumps += 1
        self._memos.clear()

    def update(self, batch: Batch) -> None:
        """Put a changed form of the open batch in its place. The view stays if the length did."""
        view, before = self.view, self.batches.pop(self.current)
        self.open(batch)
        if before.layout.length == batch.layout.length:
            self.view = view.fitted(batch)

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Bad input becomes a message, and the open batch stays."""
        try:
            yield
        except SeqvizError as error:
            self.problems = error.problems

    def take_problems(self) -> tuple[str, ...]:
        """The problems to show. They are shown once, unless the text that has them is still in the editor."""
        problems = self.problems
        if self.draft is None:
            self.problems = ()
        return problems

    def open_sample(self, key: str) -> None:
        with self.trying():
            self.open(open_file(sample_named(key).file, self.context))

    def open_files(self, files: Sequence[File]) -> None:
        with self.trying():
            opened = open_files(files, self.context, self.batches.get(self.current))
            tokenizer_changed = opened.context.tokenizer is not self.context.tokenizer
            self.context = opened.context
            names: set[str] = set()
            for batch in opened.batches:
                # Files that are opened together may carry one name, and none should be lost.
                name = batch.name if batch.name not in names else f"{batch.name} ({len(names) + 1})"
                names.add(name)
                self.open(replace(batch, name=name))
            self.opened_together = frozenset(names)
            if tokenizer_changed and self.batches:
                self.use(opened.context)
            self.problems = opened.problems
            self._keep_for_fixing(files)

    def _keep_for_fixing(self, files: Sequence[File]) -> None:
        for file in files:
            if file.size <= EDITOR_BYTES and any(problem.startswith(f"{file.name}:") for problem in self.problems):
                with suppress(SeqvizError):
                    self.draft = File.of_text(file.name, file.text())
                    self.revision += 1

    def editor_file(self) -> File | None:
        """The text that the editor shows, if the open batch has any."""
        config = self.batch.config
        if self.draft or config is None:
            return self.draft
        name = config.source.name if config.source and config.source.data == config.data else "config.yaml"
        return self.memo("text", lambda: File.of_text(name, config_text(config)))

    def edit(self, text: str) -> None:
        before, own = self.editor_file(), self.batch.config
        self.draft = File.of_text(before.name if before else "config.yaml", text)
        self.revision += 1
        with self.trying():
            batch = open_file(self.draft, self.context)
            if own and self.draft.name in ("config.yaml", own.source and own.source.name):
                self.update(batch if batch.origin else with_origin(batch, self.batch.origin))
            else:
                self.open(batch)

    def use(self, context: PackContext) -> None:
        """Pack everything again on another device, or with another tokenizer."""
        with self.trying():
            self.batches = {name: repacked(batch, context) for name, batch in self.batches.items()}
            self.context, draft = context, self.draft
            self.select(self.current)
            self.draft = draft

    def look(self, **changes: Any) -> None:
        """Change the view. Charts that the user did not just move follow it."""
        self.view = replace(self.view, **changes)

    def jump(self, span: Span | None) -> None:
        """Move the picture to these tokens, as queries and as keys."""
        self.look(q=span, k=span)
        self.jumps += 1

    def point_at(self, tokens: Sequence[int]) -> None:
        """Mark tokens in red, and bring them into view with a little around them."""
        self.marked = tuple(tokens)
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


def workspace() -> Workspace:
    return st.session_state.setdefault("workspace", Workspace())
