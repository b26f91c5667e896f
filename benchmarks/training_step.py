"""What `check(trainer)` and the callback cost, in training steps of TRL's SFTTrainer."""

import statistics
from collections.abc import Iterator
from itertools import pairwise
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import torch

import seqviz
from benchmarks.harness import Row, cpu_time, duration, seconds

# SmolLM2-135M's proportions at a size that a CPU can bear: its head is a fifth of a step's work, and so is this one's.
_SIZES = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 8, "vocab_size": 6144}
_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
_TOKENS = 1024
_STEPS = 4


def run() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        # The first check and the first step of a process also pay for imports.
        seqviz.check(_trainer(folder, 8, seed=0, tokens=64))
        _step_times(_trainer(folder, 8, seed=0, tokens=64), [seqviz.ScanCallback()])
        for samples in (200, 8):
            step = statistics.median(_step_times(_trainer(folder, samples, seed=1), []))
            yield _check_row(_trainer(folder, samples, seed=2), samples, step)
        yield from _callback_rows(folder, step)


def _check_row(trainer: Any, samples: int, step: float) -> Row:
    def check() -> None:
        findings = seqviz.check(trainer)
        assert findings.passed() and "normalised by token" in findings.loss, findings

    ours = seconds(check)
    work = f"`check(trainer)` on a row of {_TOKENS:,} tokens in {samples} samples"
    return Row(work, duration(ours), "A training step", duration(step), f"{ours / step:.1f}×")


def _callback_rows(folder: str, step: float) -> Iterator[Row]:
    """Steps vary by more than a later check costs, so that is timed apart from the step."""
    first, *_ = _step_times(_trainer(folder, 8, seed=3), [seqviz.ScanCallback(every=1)])
    yield Row(
        "The first step with the callback",
        duration(first),
        "A training step",
        duration(step),
        f"{first / step - 1:+.0%}",
    )
    trainer = _trainer(folder, 8, seed=4)
    batches = iter(seqviz.watch(list(trainer.get_train_dataloader()), trainer.model.config, every=1))
    later = statistics.median(seconds(lambda: next(batches)) for _ in range(_STEPS))
    yield Row("The check of a later step", duration(later), "A training step", duration(step), f"{later / step:+.2%}")


def _step_times(trainer: Any, callbacks: list[Any]) -> list[float]:
    from transformers import PrinterCallback, TrainerCallback

    times: list[float] = []

    class Timer(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            times.append(-cpu_time())

        def on_step_end(self, *_: Any, **__: Any) -> None:
            times[-1] += cpu_time()

    trainer.remove_callback(PrinterCallback)
    for callback in (*callbacks, Timer()):
        trainer.add_callback(callback)
    trainer.train()
    return times


def _trainer(folder: str, samples: int, seed: int, tokens: int = _TOKENS) -> Any:
    """Each step is one padding-free row of `samples` samples of random lengths, without checkpointing."""
    import datasets
    import trl
    from transformers import LlamaConfig, LlamaForCausalLM

    from tests.scanning.test_training import tiny_tokenizer

    datasets.disable_progress_bars()
    random, rows = Random(seed), []
    for _ in range(_STEPS):
        edges = [0, *sorted(random.sample(range(4, tokens, 4), samples - 1)), tokens]
        for start, stop in pairwise(edges):
            rows.append([1, *random.choices(range(64, _SIZES["vocab_size"]), k=stop - start - 2), 2])
    torch.manual_seed(seed)
    model = LlamaForCausalLM(LlamaConfig(**_SIZES, **_HEADS, pad_token_id=0))
    options = {"padding_free": True, "max_length": None, "train_sampling_strategy": "sequential", "bf16": False}
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    sizes = {"per_device_train_batch_size": samples, "max_steps": _STEPS, "activation_checkpointing": False}
    args = trl.SFTConfig(folder, **options, **quiet, **sizes)
    data = datasets.Dataset.from_dict({"input_ids": rows})
    return trl.SFTTrainer(model, args, train_dataset=data, processing_class=tiny_tokenizer())
