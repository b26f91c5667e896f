"""The files that a batch's tokenizer is made from. They may be dropped in together, or one after another."""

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

    def __bool__(self) -> bool:
        return bool(self.main or self.side_files)

    @classmethod
    def read(cls, files: Sequence[File]) -> "TokenizerFiles":
        """Read files that were uploaded together."""
        main = None
        for file in files:
            if is_tokenizer(file):
                main = tokenizer_from_json(file.name, file.read())
        side_files = {name: file.read() for file in files if (name := side_file_name(file))}
        # A damaged side file is refused now, even if it has to wait for its tokenizer.
        with_side_files(Tokenizer("", None), side_files)
        return cls(main, side_files)

    def updated_by(self, later: "TokenizerFiles") -> "TokenizerFiles":
        """Add later files. A new tokenizer.json replaces the old one together with the old one's side files."""
        if not later:
            return self
        if not self or (self.main and later.main):
            return later
        return TokenizerFiles(later.main or self.main, {**self.side_files, **later.side_files})
