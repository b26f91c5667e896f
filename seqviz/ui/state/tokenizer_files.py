"""The files that a tab's tokenizer is made from. They may be dropped in together, or one after another."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from seqviz.core.tokenizer import Tokenizer
from seqviz.formats.files import File
from seqviz.formats.opening import is_tokenizer
from seqviz.formats.tokenizer import SIDE_FILES, tokenizer_from_json, with_side_files

# A browser saves a second download as "tokenizer_config (1).json".
_COPY_NUMBER = re.compile(r" ?\(\d+\)(?=\.\w+$)")


def side_file_name(file: File) -> str | None:
    """Say which of the files beside a tokenizer.json this is, if any. Only their names tell them apart."""
    name = _COPY_NUMBER.sub("", file.name.lower())
    if name.endswith(".jinja"):
        return "chat_template.jinja"
    return name if name in SIDE_FILES else None


@dataclass(frozen=True)
class TokenizerFiles:
    """A tokenizer.json, and the files that name its special tokens and its chat template."""

    main: Tokenizer | None = None
    side_files: Mapping[str, bytes] = field(default_factory=dict)

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        return with_side_files(self.main, self.side_files) if self.main else None

    def with_files(self, files: Sequence[File]) -> "TokenizerFiles":
        """Add uploaded files. A new tokenizer.json replaces the old one together with the old one's side files."""
        main, side_files = self.main, dict(self.side_files)
        for file in files:
            if is_tokenizer(file):
                if self.main:
                    side_files = {}
                main = tokenizer_from_json(file.name, file.read())
        added = {name: file.read() for file in files if (name := side_file_name(file))}
        # A damaged side file is refused now, even if it has to wait for its tokenizer.
        with_side_files(Tokenizer("", None), added)
        return TokenizerFiles(main, side_files | added)
