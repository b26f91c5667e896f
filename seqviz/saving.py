"""Writing files so that a failure never leaves half of one."""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from seqviz.errors import SeqvizError

if TYPE_CHECKING:
    import torch


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` once the block succeeds."""
    path = Path(path)
    temporary = path.parent / f".seqviz-{secrets.token_hex(8)}.part"
    try:
        temporary.touch()
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise SeqvizError(f"{path}: this file cannot be written ({error.strerror}). Choose another path.") from None


def safetensors_bytes(tensors: Mapping[str, "torch.Tensor"], metadata: dict[str, str] | None = None) -> bytes:
    from safetensors.torch import save

    # Cloned, because safetensors refuses tensors that share memory.
    return save({name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}, metadata)


def require_other_file(output: Path, inputs: Iterable[Path | None]) -> None:
    if any(each and each.exists() and output.exists() and output.samefile(each) for each in inputs):
        raise SeqvizError(f"{output}: this is one of the inputs, and would be overwritten. Choose another path.")
