"""Making token-row files, and damaging them."""

import json
from pathlib import Path

import torch

from seqviz.token_rows import TokenRows


def even_rows(rows: int, width: int) -> TokenRows:
    """Each token's id is its index, and a row's first quarter is its prompt."""
    digests = torch.zeros(rows, 32, dtype=torch.uint8)
    return TokenRows(
        token_ids=torch.arange(rows * width, dtype=torch.int32),
        row_offsets=torch.arange(rows + 1) * width,
        prompt_lengths=torch.full([rows], width // 4, dtype=torch.int32),
        prompt_sha256=digests,
        window_sha256=digests,
        authority_sha256=torch.zeros(1, 2, 32, dtype=torch.uint8),
        row_authority_index=torch.zeros(rows, dtype=torch.int32),
    )


def place_of(path: Path, tensor: str, element: int) -> int:
    with path.open("rb") as stream:
        size = int.from_bytes(stream.read(8), "little")
        entry = json.loads(stream.read(size))[tensor]
    return 8 + size + entry["data_offsets"][0] + element * int(entry["dtype"][1:]) // 8


def flip(path: Path, place: int) -> None:
    with path.open("rb+") as stream:
        stream.seek(place)
        byte = stream.read(1)[0]
        stream.seek(place)
        stream.write(bytes([byte ^ 1]))
