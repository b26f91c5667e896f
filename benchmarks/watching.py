"""What `seqviz.watch` adds to a training step."""

import statistics
from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

import torch

import seqviz
from benchmarks.harness import Row, devices, duration, seconds
from benchmarks.smol import NAME, smol

_STEPS = 4


def run() -> Iterator[Row]:
    for device in devices():
        yield _watching(device)


def _watching(device: str) -> Row:
    """Steps vary by far more than the watcher costs, so the time inside the watcher is measured apart from them."""
    from transformers import AutoTokenizer

    model, tokenizer = smol(device).train(), AutoTokenizer.from_pretrained(NAME)
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)

    def train(batch: dict[str, torch.Tensor]) -> None:
        model(**batch, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    batches = [_packed_chats(step, tokenizer, device) for step in range(_STEPS)]
    watched = iter(seqviz.watch(batches, model.config.to_dict() | {"use_cache": False}, tokenizer=tokenizer))
    check_times, step_times = [], []
    for batch in batches:
        check_times.append(seconds(partial(next, watched), device))
        step_times.append(seconds(partial(train, batch), device))
    ours, step = statistics.median(check_times[1:]), statistics.median(step_times[1:])
    work = "Watch a step after the first, with the tokenizer"
    peer = f"A SmolLM2-135M step on about 480 tokens ({device})"
    return Row(work, duration(ours), peer, duration(step), f"{ours / step:.2%}")


def _packed_chats(seed: int, tokenizer: Any, device: str) -> dict[str, torch.Tensor]:
    """One row of four conversations of different lengths."""
    random = Random(seed)
    chats = []
    for _ in range(4):
        question = f"Count to {random.randint(10, 99)}. " * random.randint(3, 7)
        answer = "1, 2, 3. " * random.randint(4, 8)
        turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        chats.append(torch.tensor(tokenizer.apply_chat_template(turns, return_dict=True)["input_ids"]))
    ids = torch.cat(chats)[None].to(device)
    positions = torch.cat([torch.arange(len(chat)) for chat in chats])[None].to(device)
    return {"input_ids": ids, "labels": ids.where(positions > 0, -100), "position_ids": positions}
