"""What `seqviz.record` adds to a forward pass of a video model, in time and in memory."""

import tracemalloc
from collections.abc import Iterator
from typing import Any

import torch

import seqviz
from benchmarks.harness import Row, median_times, megabytes, side, time_row

_FRAMES, _SIDE, _CAPTION = 16, 32, 512
_TOKENS = _FRAMES * _SIDE**2


def run() -> Iterator[Row]:
    from diffusers import WanTransformer3DModel

    sizes: dict[str, Any] = {"num_attention_heads": 2, "attention_head_dim": 64, "ffn_dim": 512, "text_dim": 64}
    model: Any = WanTransformer3DModel(num_layers=2, **sizes)

    def arguments(seed: int) -> dict[str, Any]:
        torch.manual_seed(seed)
        latents, caption = torch.randn(1, 16, _FRAMES, 2 * _SIDE, 2 * _SIDE), torch.randn(1, _CAPTION, 64)
        return {"hidden_states": latents, "encoder_hidden_states": caption, "timestep": torch.tensor([seed])}

    def plain(given: dict[str, Any]) -> None:
        with torch.no_grad():
            model(**given)

    def recorded(given: dict[str, Any]) -> seqviz.Recording:
        with seqviz.record(model) as recording:
            plain(given)
        return recording

    work = f"A recorded forward pass of a 2-layer Wan, 128 wide, on {_TOKENS:,} latents"
    yield time_row(
        work, "The same pass, not recorded", *median_times(side(recorded, arguments), side(plain, arguments), 3)
    )

    # This sees NumPy's arrays, in which masks are kept, and not torch's, which are the model's own and the labels.
    given = arguments(9)
    tracemalloc.start()
    seqviz.pack(recorded(given)).mask().count()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    dense = (_TOKENS + _CAPTION) ** 2
    yield Row(
        "Peak Python and NumPy memory to record and pack it",
        megabytes(peak),
        "One dense bool mask",
        megabytes(dense),
        f"{peak / dense:.1%}",
    )
