"""The interfaces through which a system opens files in formats that only it knows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from seqviz.core.batch import Batch, PackContext
from seqviz.core.config.source import ConfigSource
from seqviz.core.registry import ExtensionPoint
from seqviz.formats.files import File

Pack = Callable[[PackContext], Batch]
"""A file that has been recognised, and becomes a batch once it is given a device and a tokenizer."""


@dataclass(frozen=True)
class FileFormat:
    """A kind of file that holds a whole batch. These formats are tried before dumps and configs."""

    recognises: Callable[[File], bool]
    open: Callable[[File, PackContext], Batch]
    attachable: bool = False  # whether a config that is opened with it may name it
    look: Callable[[File, PackContext], Batch] | None = None  # the app's `open`: it shows damage and does not refuse


class Importer(Protocol):
    """Reads another program's files, several of which may be needed to make one batch.

    In these methods, a content is either what the importer itself has read, or a `Pack` for any other file.
    """

    def read_lines(self, file: File) -> Any | None:
        """Read a JSON Lines file, or return None if it is not one of this importer's."""

    def read_source(self, source: ConfigSource) -> Any | None:
        """Read a parsed YAML, JSON or TOML file, or return None if it is not one of this importer's."""

    def pack_one(self, content: Any, models: Sequence[File], context: PackContext) -> Batch:
        """Pack one content with the options that the model files set."""

    def pack_all(
        self, contents: Sequence[Any], context: PackContext, current: Batch | None, problems: list[str]
    ) -> list[Batch]:
        """Pack files that were opened together while `current` was open. Append any messages to `problems`."""

    def with_rows(self, batch: Batch, numbers: Iterable[int]) -> Batch:
        """Pack these rows of the file that `batch` was imported from."""

    def sets_options_of(self, batch: Batch, file: File) -> bool:
        """Whether this is a model file that can be applied to the batch's config."""

    def model_files_of(self, batch: Batch) -> list[str]:
        """Return the names of the model files that were applied to a batch."""

    def without_models(self, batch: Batch) -> Batch:
        """Pack a batch again without its model files. One that has none is returned as it is."""


IMPORTERS = ExtensionPoint[Importer]("files.importers")
"""Every importer is offered a file before it is refused as neither a config nor a dump."""
