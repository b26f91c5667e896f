"""A tensor's SHA-256, bound to its type, its shape and the purpose of the hash."""

import hashlib
import struct
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from seqviz.systems.token_rows.validation import DIGEST_BYTES, require


def tensor_hash(domain: bytes, tensor: Tensor) -> bytes:
    """The 32 bytes of SHA-256 over the domain, the dtype's name, the shape and the elements."""
    require_domain(domain)
    require(
        isinstance(tensor, Tensor) and tensor.is_cpu and tensor.layout == torch.strided and tensor.is_contiguous(),
        "tensor",
        "Only a contiguous tensor on the CPU can be hashed. Pass `tensor.cpu().contiguous()`.",
    )
    name = str(tensor.dtype).encode("ascii")
    digest = hashlib.sha256(domain + struct.pack("<Q", len(name)) + name)
    digest.update(struct.pack(f"<{1 + tensor.ndim}Q", tensor.ndim, *tensor.shape))
    if tensor.numel():
        # Through bytes, since NumPy has no bfloat16.
        digest.update(tensor.detach().as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data)
    return digest.digest()


def require_domain(domain: bytes) -> None:
    require(
        isinstance(domain, bytes) and domain.endswith(b"\0"),
        "bad_domain",
        f'The hash domain {domain!r} will not do. Give bytes that end in a zero byte, such as b"my.ids.v1\\0".',
    )


def digest_tensor(digests: Iterable[bytes]) -> Tensor:
    """uint8 [count, 32]."""
    return torch.tensor(np.frombuffer(b"".join(digests), np.uint8)).reshape(-1, DIGEST_BYTES)
