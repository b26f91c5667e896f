"""A scan's speed and memory, and what watching adds to a training step."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import Row, devices, duration, finished
from benchmarks.release import RELEASE, ROOT, released_package

_BATCHES = 300

# Each runs in a process of its own, on the seqviz in its working folder.
_ROWS = """
import time
import numpy as np, torch, seqviz

CONTEXT = dict(pad_token_id=0, bos_token_id=1, eos_token_id=2)
CONTEXT |= dict(attn_implementation="flash_attention_2", model_type="llama")

def row(seed, faulty=False):
    random = np.random.default_rng(seed)
    edges = np.cumsum([0, *random.integers(64, 1024, 128)])
    edges = np.append(edges[edges < 8192 - 32], 8192)
    lengths = np.diff(edges)
    positions = np.arange(8192) - np.repeat(edges[:-1], lengths)
    ids = random.integers(3, 49152, 8192)
    ids[edges[:-1]], ids[edges[1:] - 1] = 1, 2
    labels = np.where(positions < np.repeat(lengths, lengths) // 3, -100, ids)
    labels[edges[1]] = 1 if faulty else -100
    tensors = dict(input_ids=ids, labels=labels, position_ids=positions)
    return {key: torch.tensor(each)[None] for key, each in tensors.items()}
"""
_TIMED = """
rows = [row(seed, seed % {faulty} == {faulty} - 1) for seed in range({count})]
def work(rows):
    {work}
work(rows[:2])
start = time.process_time()
work(rows)
print((time.process_time() - start) / len(rows))
"""
_CHECK = "[seqviz.check(each, CONTEXT) for each in rows]"
_SCAN = "assert seqviz.scan(rows, CONTEXT, progress=False).to_dict()['tokens'] == 8192 * len(rows)"
_PEAK = """
seqviz.scan((row(seed, seed % 100 == 0) for seed in range({count})), CONTEXT, progress=False)
from benchmarks.harness import status_bytes
print(status_bytes())
"""


def _measured(code: str, folder: Path = ROOT) -> float:
    done = subprocess.run([sys.executable, "-c", _ROWS + code], cwd=folder, capture_output=True, text=True, check=True)
    return float(done.stdout)


def _speed() -> Iterator[Row]:
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(released_package())
        except subprocess.CalledProcessError:
            print(f"Release {RELEASE} is not in this checkout, so a scan's speed is not compared.", file=sys.stderr)
            return
        theirs = _measured(_TIMED.format(work=_CHECK, count=_BATCHES, faulty=100), folder)
    for which, faulty, count, goal in (("1 in 100", 100, _BATCHES, 3), ("all", 1, 60, 0)):
        ours = _measured(_TIMED.format(work=_SCAN, count=count, faulty=faulty))
        yield Row(
            f"Scan packed rows of 8,192, {which} faulty: tokens a second",
            f"`check` of release {RELEASE} in a loop",
            f"{8192 / ours / 1e6:.2f}M",
            f"{8192 / theirs / 1e6:.2f}M",
            f"{theirs / ours:.1f}×",
            f"{goal}× faster" * bool(goal),
            theirs / ours >= goal,
        )


def _memory() -> Row:
    few, many = (_measured(_PEAK.format(count=count)) for count in (500, 5000))
    ours, theirs = (f"{each / 2**20:.0f} MB" for each in (many, few))
    work = "Peak memory of a scan of 5,000 rows"
    return Row(work, "500 rows", ours, theirs, f"{many / few:.3f}×", "within 1.02×", many < 1.02 * few)


def _training(device: str) -> Iterator[Row]:
    """Steps vary by far more than 1%, so the time inside the watcher is set against the time in the steps."""
    import torch
    from transformers import AutoTokenizer

    import seqviz
    from benchmarks.smol import NAME, smol

    try:
        model, tokenizer = smol(device), AutoTokenizer.from_pretrained(NAME)
    except OSError:
        print(f"{NAME} cannot be loaded, so no training step is timed.", file=sys.stderr)
        return

    def batch(step: int) -> dict[str, torch.Tensor]:
        turns = [
            {"role": "user", "content": f"Count to {step + 9}. " * 5},
            {"role": "assistant", "content": "1, 2, 3. " * 7},
        ]
        ids = torch.tensor(tokenizer.apply_chat_template(turns, return_dict=True)["input_ids"])
        positions = torch.arange(len(ids)).repeat(4)[None]
        return {
            "input_ids": ids.repeat(4)[None].to(device),
            "labels": ids.repeat(4).where(positions > 0, -100).to(device),
            "position_ids": positions.to(device),
        }

    optimizer, batches = torch.optim.SGD(model.train().parameters(), 1e-6), [batch(step) for step in range(4)]
    watched = iter(seqviz.watch(batches, model.config.to_dict() | {"use_cache": False}, tokenizer=tokenizer, every=1))
    checks, steps = [], []
    for _ in batches:
        start = time.perf_counter()
        inputs = next(watched)
        checks.append((checked := time.perf_counter()) - start)
        model(**inputs, use_cache=False).loss.backward()
        optimizer.step()
        finished(optimizer.zero_grad, device)()
        steps.append(time.perf_counter() - checked)
    ours, step = sum(checks[1:]) / len(checks[1:]), min(steps)
    for name, seconds, goal in (("every 10th step, the default", ours / 10, "under 1%"), ("every step", ours, "")):
        yield Row(
            f"Watch {name}, with the tokenizer, after the first",
            f"A SmolLM2-135M step on {batches[0]['input_ids'].numel()} tokens ({device})",
            duration(seconds),
            duration(step),
            f"{seconds / step:.2%}",
            goal,
            seconds < 0.01 * step,
        )


def run() -> Iterator[Row]:
    yield from _speed()
    yield _memory()
    for device in devices():
        yield from _training(device)
