"""`pack_input_sequence` against the memory that it must fill, and against a plain loop."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from typing import NamedTuple

import torch

from benchmarks.harness import Row, devices, median_times, side, time_row
from seqviz import cosmos

_SPECIAL_TOKENS = {"eos_token_id": 151645, "start_of_generation": 151652, "end_of_generation": 151653}
_MARGIN = 15000
_PATCH = 2
_IMAGE_SIZES = [(32, 32), (28, 36), (36, 28), (24, 42), (42, 24)]


class Inputs(NamedTuple):
    plans: list[cosmos.SequencePlan]
    captions: list[list[int]]
    data: cosmos.GenerationDataClean
    timesteps: torch.Tensor


def run() -> Iterator[Row]:
    # Packing runs on one thread, as in a data loader's worker, so its peers get one too.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for device in devices():
        clips = partial(_clips, count=24, device=device)
        yield _against_filling("24 clips of 720p (1M tokens)", clips, device, keep_results=True)
        yield _against_filling("24 clips of 720p (1M tokens)", clips, device, keep_results=False)
        yield _against_filling("one clip of 720p", partial(_clips, count=1, device=device), device, keep_results=False)
    yield _against_a_loop()
    torch.set_num_threads(threads)


def _against_filling(name: str, make_inputs: Callable[[int], Inputs], device: str, keep_results: bool) -> Row:
    """The allocator decides much of both times, so both of its states are measured.

    Results that are kept, as in a loader's queue, take fresh memory. Results that are dropped leave memory that is
    already mapped and in the processor's cache.
    """
    kept: list[object] = []

    def pack(inputs: Inputs) -> None:
        packed = _pack(inputs, device)
        if keep_results:
            kept.append(packed)

    def fill(tensors: list[torch.Tensor]) -> None:
        filled = [torch.ones_like(tensor) for tensor in tensors]
        if keep_results:
            kept.append(filled)

    def outputs(seed: int) -> list[torch.Tensor]:
        tensors = _output_tensors(_pack(make_inputs(seed), device))
        if keep_results:
            kept.append(tensors)  # or the next round would reuse their memory
        return tensors

    times = median_times(side(pack, make_inputs), side(fill, outputs), 5 if keep_results else 21, device)
    memory = "fresh" if keep_results else "reused"
    return time_row(f"Pack {name} on {device}, into {memory} memory", "Filling arrays of the output's size", *times)


def _against_a_loop() -> Row:
    images = _images(seed=-1000)
    for ours, theirs in zip(_output_tensors(_pack(images)), _token_by_token(images), strict=True):
        assert torch.equal(ours, theirs)
    times = median_times(side(_pack, _images), side(_token_by_token, _images), rounds=5)
    return time_row("Pack 512 images of 5 sizes", "A plain token-by-token packer", *times)


def _clips(seed: int, count: int, device: str) -> Inputs:
    random = Random(seed)
    return _inputs([(random.randint(40, 56), 45, 80) for _ in range(count)], random, device)


def _images(seed: int) -> Inputs:
    random = Random(seed)
    return _inputs([(1, *random.choice(_IMAGE_SIZES)) for _ in range(512)], random, "cpu")


def _inputs(shapes: list[tuple[int, int, int]], random: Random, device: str) -> Inputs:
    """A sample for each latent shape, with a random caption of 10 to 200 tokens and a random timestep."""
    # Packing reads only the latents' shapes, so one channel will do.
    latents = [torch.empty(1, 1, *shape, device=device) for shape in shapes]
    count, are_images = len(shapes), shapes[0][0] == 1
    return Inputs(
        plans=[cosmos.SequencePlan(has_text=True, has_vision=True) for _ in shapes],
        captions=[random.choices(range(150_000), k=random.randint(10, 200)) for _ in shapes],
        data=cosmos.GenerationDataClean(count, are_images, latents, fps_vision=torch.full((count,), 24.0)),
        timesteps=torch.tensor([random.random() for _ in shapes]),
    )


def _pack(inputs: Inputs, device: str = "cpu") -> cosmos.PackedSequence:
    return cosmos.pack_input_sequence(
        *inputs,
        _SPECIAL_TOKENS,
        latent_patch_size=_PATCH,
        position_embedding_type="unified_3d_mrope",
        unified_3d_mrope_temporal_modality_margin=_MARGIN,
        enable_fps_modulation=True,
        device=device,
    )


def _output_tensors(packed: cosmos.PackedSequence) -> list[torch.Tensor]:
    vision = packed.vision
    assert vision is not None
    text = [packed.text_ids, packed.text_indexes, packed.label_ids, packed.ce_loss_indexes, packed.ce_loss_weights]
    tensors = [packed.position_ids, *text, vision.sequence_indexes, vision.mse_loss_indexes, vision.timesteps]
    return [tensor for tensor in tensors if tensor is not None]


def _token_by_token(inputs: Inputs) -> list[torch.Tensor]:
    """The same tensors for noisy images, by appending to lists."""
    positions: list[list[int]] = [[], [], []]
    time, height, width = positions
    lists: dict[str, list[float]] = defaultdict(list)
    ids, text, labels, loss_indexes = (lists[name] for name in ("ids", "text", "labels", "loss"))
    patches, noisy, timesteps = (lists[name] for name in ("patches", "noisy", "timesteps"))
    latents = inputs.data.x0_tokens_vision or []
    for caption, latent, timestep in zip(inputs.captions, latents, inputs.timesteps.tolist(), strict=True):
        tokens = [*caption, _SPECIAL_TOKENS["eos_token_id"], _SPECIAL_TOKENS["start_of_generation"]]
        for position, token in enumerate(tokens):
            if position < len(caption):
                loss_indexes.append(len(time))
                labels.append(tokens[position + 1])
            ids.append(token)
            text.append(len(time))
            time.append(position)
            height.append(position)
            width.append(position)
        for row in range(latent.shape[3] // _PATCH):
            for column in range(latent.shape[4] // _PATCH):
                patches.append(len(time))
                noisy.append(len(time))
                timesteps.append(timestep)
                time.append(len(tokens) + _MARGIN)
                height.append(row)
                width.append(column)
    weights = [1.0] * len(loss_indexes)
    others = (ids, text, labels, loss_indexes, weights, patches, noisy, timesteps)
    return [torch.tensor(positions, dtype=torch.float32), *map(torch.tensor, others)]
