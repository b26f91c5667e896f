"""What a system provides to have files of its own opened."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from seqviz.core.batch import Batch, PackContext
from seqviz.core.config.source import ConfigSource
from seqviz.core.registry import ExtensionPoint
from seqviz.formats.files import File

Pack = Callable[[PackContext], Batch]


@dataclass(frozen=True)
class FileFormat:
    """A file that holds a whole batch. It is asked before dumps and configs are."""

    recognises: Callable[[File], bool]
    open: Callable[[File, PackContext], Batch]
    attachable: bool = False  # whether a config that is opened with it may name it
    look: Callable[[File, PackContext], Batch] | None = None  # for the app: shows damage that `open` refuses


class Importer(Protocol):
    """Another program's files, which may only make a batch together. What it reads is its own to understand.

    Its contents are what it has read, and a `Pack` for each other file.
    """

    def read_lines(self, file: File) -> Any | None: ...

    def read_source(self, source: ConfigSource) -> Any | None: ...

    def pack_one(self, content: Any, models: Sequence[File], context: PackContext) -> Batch: ...

    def pack_all(
        self, contents: Sequence[Any], context: PackContext, current: Batch | None, problems: list[str]
    ) -> list[Batch]: ...

    def with_rows(self, batch: Batch, numbers: Iterable[int]) -> Batch: ...


IMPORTERS = ExtensionPoint[Importer]("files.importers")
"""Each is offered a file before the readers of configs and dumps refuse it."""
