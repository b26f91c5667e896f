"""`.bin` files of token ids, as nanoGPT, llm.c and Megatron's preprocessing write them.

Such a file is one stream of ids with no names and no labels. It opens as a next-token loader reads it: the inputs are
the ids, and the targets are the same ids one token later.
"""

from dataclasses import dataclass

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.formats.dumps.fields import Array
from seqviz.formats.files import File

OPENED_TOKENS = 2**20
"""At most this many tokens of a file make one batch. A scan reads all of the file."""

LEFT_OUT_KEY = "tokens_left_out"

# llm.c's files start with 256 int32 values: a magic number, which gives the dtype, a version and the count of tokens.
_LLM_C_DTYPES = {20240520: "<u2", 20240801: "<u4"}
_LLM_C_HEADER_BYTES = 1024
_LARGEST_VOCABULARY = 2**20


@dataclass(frozen=True)
class IdFile:
    """A file of ids whose layout is known."""

    file: File
    dtype: np.dtype
    header_bytes: int

    @classmethod
    def of(cls, file: File) -> "IdFile":
        """Tell the dtype from llm.c's header or from the values. Raises `SeqvizError` if the file holds no ids."""
        magic = int.from_bytes(file.head[:4], "little")
        if magic in _LLM_C_DTYPES:
            ids = cls(file, np.dtype(_LLM_C_DTYPES[magic]), _LLM_C_HEADER_BYTES)
            declared = int.from_bytes(file.head[8:12], "little")
            if declared != ids.length + 1:
                raise SeqvizError(
                    f"{file.name}: its header promises {declared:,} tokens, but it holds {max(ids.length + 1, 0):,}. "
                    "Write or download it again."
                )
        else:
            ids = cls(file, _widest_dtype(file), 0)
        if (file.size - ids.header_bytes) % ids.dtype.itemsize or ids.length < 1:
            raise SeqvizError(
                f"{file.name}: its {file.size:,} bytes are not two or more ids of {8 * ids.dtype.itemsize} bits. "
                "Write it again, with `ids.astype(np.uint16).tofile(path)`, or `np.uint32` for a large vocabulary."
            )
        return ids

    @property
    def length(self) -> int:
        """The number of inputs. The file's last id is only a target."""
        return (self.file.size - self.header_bytes) // self.dtype.itemsize - 1

    def batch(self, start: int, stop: int) -> dict[str, Array]:
        """Read the inputs from `start` to `stop`, and their targets, as one row."""
        count, offset = min(stop, self.length) - start + 1, self.header_bytes + start * self.dtype.itemsize
        if self.file.path:
            ids = np.fromfile(self.file.path, self.dtype, count, offset=offset)
        else:
            ids = np.frombuffer(self.file.content or b"", self.dtype, count, offset)
        row = ids.astype(np.int64)[None]
        return {"inputs": row[:, :-1], "targets": row[:, 1:]}

    def first_batch(self) -> dict[str, Array | int]:
        """Read as much as one batch holds. If there is more, the batch says how much, so that it cannot pass."""
        batch: dict[str, Array | int] = dict(self.batch(0, OPENED_TOKENS))
        if self.length > OPENED_TOKENS:
            batch[LEFT_OUT_KEY] = self.length - OPENED_TOKENS
        return batch


def _widest_dtype(file: File) -> np.dtype:
    """Find the widest dtype in which the first ids are all plausible.

    Read too wide, two neighbouring ids make one huge number. In a tiny vocabulary, such as that of DNA, the number may
    stay small, but then its lower half is as tiny as its upper half.
    """
    head = file.head[: len(file.head) // 8 * 8]
    if head and np.frombuffer(head, "<u8").max() < _LARGEST_VOCABULARY:
        return np.dtype("<i8")
    pairs = np.frombuffer(file.head[: len(file.head) // 4 * 4], "<u2").reshape(-1, 2)
    lower, upper = pairs.max(axis=0, initial=0).tolist()
    tiny = _LARGEST_VOCABULARY // 2**16
    is_32_bit = lower > 0 and (upper == 0 or upper < tiny <= lower)
    return np.dtype("<u4" if is_32_bit else "<u2")
