"""How long a factored stream is after padding for CUDA graphs and context parallelism."""

from dataclasses import dataclass, field

from seqviz.errors import SeqvizError

_BUCKET_STEPS = ((2048, 128), (4096, 256), (8192, 512), (16384, 1024))
_LARGEST_STEP = 2048


@dataclass
class HighWaterMarks:
    """The longest padded streams so far, by (stream, is_image_batch).

    Pass one to every call of a run, so that CUDA graphs see lengths that never shrink.
    """

    lengths: dict[tuple[str, bool], int] = field(default_factory=dict)


def _round_up(length: int, step: int) -> int:
    return -(-length // step) * step


def bucket(length: int) -> int:
    return _round_up(length, next((step for top, step in _BUCKET_STEPS if length <= top), _LARGEST_STEP))


def padded_length(length: int, cp_world_size: int, pad_for_cuda_graphs: bool, mark: int = 0) -> int:
    """The mark is rounded too, since another world size may have left it."""
    if cp_world_size < 1:
        raise SeqvizError(f"cp_world_size is {cp_world_size}. Use 1 or more.")
    return _round_up(max(bucket(length), mark) if pad_for_cuda_graphs else length, cp_world_size)
