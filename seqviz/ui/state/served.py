"""What the user who started the server gave it. Only `serving.serve` fills this in, and it then requires a token."""

from dataclasses import dataclass
from pathlib import Path

from seqviz.formats.files import File


@dataclass
class Served:
    """Empty under `streamlit run app.py`, so that a server without a token has nothing of the user's to give away."""

    files: tuple[Path | File, ...] = ()  # what a new tab opens
    folder: Path | None = None  # whose files Home offers

    def read_files(self) -> list[File]:
        """Paths are opened again for each tab, so that a file which has gone since gets a message."""
        return [file if isinstance(file, File) else File.at_path(file) for file in self.files]


SERVED = Served()
