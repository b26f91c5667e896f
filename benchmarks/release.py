"""The first release, as a peer. It is taken from git."""

import io
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent
RELEASE = "9b64d77"


@contextmanager
def released_package() -> Iterator[Path]:
    """A folder that holds its `seqviz`."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "seqviz"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        yield Path(folder)
