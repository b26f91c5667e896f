"""Hashes a tensor together with its dtype, its shape and the purpose of the hash."""

import hashlib
import struct
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.systems.token_rows.validation import DIGEST_BYTES


def tensor_hash(domain: bytes, tensor: Tensor) -> bytes:
    r"""Compute the SHA-256 of a domain and of a tensor's dtype, shape and elements.

    Args:
        domain: Bytes that name the purpose of the hash and end in a zero byte. The same tensor has a different hash in
            every domain, so a hash that was made for one purpose cannot be passed off for another.
        tensor: A contiguous tensor on the CPU.

    Returns:
        The 32 bytes of the digest.

    Raises:
        SeqvizError: If the domain does not end in a zero byte, or the tensor is not contiguous and on the CPU.

    Example:
        >>> import torch
        >>> from seqviz import token_rows
        >>> ids = torch.tensor([1, 2, 3])
        >>> digest = token_rows.tensor_hash(b"my.ids.v1\0", ids)
        >>> len(digest), digest == token_rows.tensor_hash(b"my.ids.v1\0", ids.reshape(1, 3))
        (32, False)
    """
    require_domain(domain)
    if not (isinstance(tensor, Tensor) and tensor.is_cpu and tensor.layout == torch.strided and tensor.is_contiguous()):
        raise SeqvizError(
            "Only a contiguous tensor on the CPU can be hashed. Pass `tensor.cpu().contiguous()`.", code="tensor"
        )
    # The dtype's name and the shape each follow their length. Numbers are little-endian uint64.
    dtype_name = str(tensor.dtype).encode("ascii")
    digest = hashlib.sha256(domain + struct.pack("<Q", len(dtype_name)) + dtype_name)
    digest.update(struct.pack(f"<{1 + tensor.ndim}Q", tensor.ndim, *tensor.shape))
    if tensor.numel():
        flat = tensor.detach().as_strided([tensor.numel()], [1])
        # It is viewed as bytes first, because NumPy has no bfloat16.
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.digest()


def require_domain(domain: bytes) -> None:
    if not (isinstance(domain, bytes) and domain.endswith(b"\0")):
        raise SeqvizError(
            f'The hash domain {domain!r} is not valid. Give bytes that end in a zero byte, such as b"my.ids.v1\\0".',
            code="bad_domain",
        )


def stack_digests(digests: Iterable[bytes]) -> Tensor:
    """Return the digests as a uint8 [count, 32] tensor."""
    return torch.tensor(np.frombuffer(b"".join(digests), np.uint8)).reshape(-1, DIGEST_BYTES)
