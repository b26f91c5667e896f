"""`pack_input_sequence` against the memory that it must fill, and against a plain loop."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from benchmarks.harness import Row, alternately, best_seconds, devices, faster, finished, within
from seqviz import cosmos

_SPECIAL = {"eos_token_id": 151645, "start_of_generation": 151652, "end_of_generation": 151653}
_MARGIN, _PATCH = 15000, 2


def run() -> Iterator[Row]:
    for device in devices():
        yield from _clips(device)

    images = clip_inputs(512, (1, 32, 32), 32, "cpu")
    for mine, plain in zip(output_tensors(pack(images, "cpu")), _token_by_token(*images), strict=True):
        assert torch.equal(mine, plain)
    ours, theirs = alternately(lambda: pack(images, "cpu"), lambda: _token_by_token(*images), rounds=3)
    yield faster("Pack 512 images of 256 tokens", "A plain token-by-token packer", ours, theirs, 5)


def _clips(device: str) -> list[Row]:
    """The allocator decides much of both times, so both of its states are measured.

    Results that are kept, as in a loader's queue, take fresh memory. Results that are dropped leave memory that is
    already mapped and in the processor's cache.
    """
    packing = partial(pack, clip_inputs(24, (48, 45, 80), 120, device), device)
    fill = partial(_fill, output_tensors(packing()))
    # Packing runs on one thread, as in a data-loader worker, so its peer gets one too.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    reused = alternately(finished(packing, device), finished(fill, device), rounds=20)
    kept: list[object] = []
    keeping = (finished(lambda each=each: kept.append(each()), device) for each in (packing, fill))  # type: ignore[misc]
    times = [(best_seconds(ours, 1), best_seconds(theirs, 1)) for ours, theirs in [tuple(keeping)] * 21]
    fresh = (statistics.median(column) for column in zip(*times, strict=True))
    torch.set_num_threads(threads)
    work, peer = f"Pack 24 clips of 720p (1M tokens) on {device}", "Filling arrays of the output's size"
    return [
        within(f"{work}, into fresh memory", peer, next(fresh), next(fresh), 3),
        within(f"{work}, into reused memory", peer, *reused, 3),
    ]


def clip_inputs(
    count: int, latent: tuple[int, int, int], caption: int, device: str, cosmos: Any = cosmos
) -> tuple[Any, ...]:
    # Packing reads only the latents' shapes, so one channel does.
    latents = [torch.empty(1, 1, *latent, device=device) for _ in range(count)]
    data = cosmos.GenerationDataClean(count, latent[0] == 1, latents, fps_vision=torch.full((count,), 24.0))
    captions = [list(range(number, number + caption + number % 7)) for number in range(count)]
    return [cosmos.SequencePlan(True, True) for _ in range(count)], captions, data, torch.linspace(0, 1, count)


def pack(inputs: tuple[Any, ...], device: str, cosmos: Any = cosmos) -> Any:
    plans, captions, data, timesteps = inputs
    return cosmos.pack_input_sequence(
        plans,
        captions,
        data,
        timesteps,
        _SPECIAL,
        latent_patch_size=_PATCH,
        position_embedding_type="unified_3d_mrope",
        unified_3d_mrope_temporal_modality_margin=_MARGIN,
        enable_fps_modulation=True,
        device=device,
    )


def output_tensors(packed: Any) -> list[torch.Tensor]:
    text = [packed.text_ids, packed.text_indexes, packed.label_ids, packed.ce_loss_indexes, packed.ce_loss_weights]
    vision = packed.vision
    return [packed.position_ids, *text, vision.sequence_indexes, vision.mse_loss_indexes, vision.timesteps]


def _fill(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [torch.ones_like(tensor) for tensor in tensors]


def _token_by_token(plans: Any, captions: Any, data: Any, timesteps: torch.Tensor) -> list[torch.Tensor]:
    """The same tensors for noisy images, by appending to lists."""
    time, height, width, ids, text, labels, scored, patches, noisy, steps = ([] for _ in range(10))  # type: ignore[var-annotated]
    for caption, latent, timestep in zip(captions, data.x0_tokens_vision, timesteps.tolist(), strict=True):
        words = [*caption, _SPECIAL["eos_token_id"], _SPECIAL["start_of_generation"]]
        for place, word in enumerate(words):
            if place < len(caption):
                scored.append(len(time))
                labels.append(words[place + 1])
            ids.append(word)
            text.append(len(time))
            time.append(place)
            height.append(place)
            width.append(place)
        for row in range(latent.shape[3] // _PATCH):
            for column in range(latent.shape[4] // _PATCH):
                patches.append(len(time))
                noisy.append(len(time))
                steps.append(timestep)
                time.append(len(words) + _MARGIN)
                height.append(row)
                width.append(column)
    positions = torch.tensor([time, height, width], dtype=torch.float32)
    return [positions, *map(torch.tensor, (ids, text, labels, scored, [1.0] * len(scored), patches, noisy, steps))]
