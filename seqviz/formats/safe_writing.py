"""Writing files so that a failure never leaves half of one, and a private file stays private."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from seqviz.core.errors import SeqvizError

if TYPE_CHECKING:
    import torch


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` once the block succeeds.

    Nobody can read the new content who could not read the old, not even while it is being written. A new file gets
    the permissions that `open` would give it. A symbolic link stays, and the file that it points to is replaced.

    Args:
        path: The file to write.
        private: Whether only its owner may read it, whatever the umask or the old file allows.
    """
    try:
        replaced = _status_of(path)
        # Renaming over a device or a pipe, such as /dev/null, would remove it.
        if replaced is not None and not stat.S_ISREG(replaced.st_mode):
            raise OSError(errno.EINVAL, "it is a folder, a device or a pipe")
        target = Path(os.path.realpath(path))
        temporary = target.parent / f".seqviz-{secrets.token_hex(8)}.part"
        temporary.touch(0o600 if private or replaced is not None else 0o666, exist_ok=False)
        try:
            created = temporary.stat()
            yield temporary
            if replaced is not None and not private:
                _copy_access(target, replaced, temporary)
            elif temporary.stat().st_mode != created.st_mode:
                # safetensors puts a private file of its own in the temporary one's place.
                temporary.chmod(created.st_mode)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise SeqvizError(f"{path}: this file cannot be written ({error.strerror}). Choose another path.") from None


def _status_of(path: str | os.PathLike[str]) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _copy_access(old: Path, status: os.stat_result, new: Path) -> None:
    """Give the new file the old one's owner, group, permissions and access list, as far as this user may."""
    # Mounts of object stores, for one, have no owners or permissions to set. The file then stays as it was created.
    with suppress(OSError):
        if new.stat().st_gid != status.st_gid:
            os.chown(new, -1, status.st_gid)
    with suppress(OSError):
        if new.stat().st_gid == status.st_gid:
            shutil.copystat(old, new)
            os.utime(new)
        else:
            # The old group's rights must not pass to another group.
            new.chmod(status.st_mode & ~stat.S_IRWXG)
    with suppress(OSError):
        if new.stat().st_uid != status.st_uid:
            os.chown(new, status.st_uid, -1)


def safetensors_bytes(tensors: Mapping[str, "torch.Tensor"], metadata: dict[str, str] | None = None) -> bytes:
    from safetensors.torch import save

    # Cloned, because safetensors refuses tensors that share memory.
    return save({name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}, metadata)


def require_other_file(output: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse an output path that would overwrite one of the inputs."""
    if any(path and path.exists() and output.exists() and output.samefile(path) for path in inputs):
        raise SeqvizError(f"{output}: this is one of the inputs, and would be overwritten. Choose another path.")
