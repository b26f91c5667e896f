"""A scan's speed beside that of tokenizing the same text, and its memory."""

import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch

import seqviz
from benchmarks.harness import Row, Work, median_times, megabytes, status_bytes, time_row
from benchmarks.smol import NAME

_LENGTH = 8192
_PACKED_ROWS = 60
_DATASET_ROWS = 1000
_CONTEXT = {"attn_implementation": "flash_attention_2", "model_type": "llama"}


def run() -> Iterator[Row]:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    yield _against_tokenizing("Scan packed rows of 8,192 chat tokens", packed_rows, _PACKED_ROWS)
    yield _against_tokenizing("Scan a dataset of conversations at the default settings", dataset_rows, _DATASET_ROWS)
    few, many = (_in_new_process(count) for count in (500, 5000))
    yield Row("Peak memory of a scan of 5,000 rows", megabytes(many), "500 rows", megabytes(few), f"{many / few:.3f}×")


@cache
def tokenizer() -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(NAME)


@cache
def _words() -> list[str]:
    """The vocabulary's whole words, the most common first."""
    by_id = sorted(tokenizer().get_vocab().items(), key=lambda entry: entry[1])
    return [token[1:] for token, _ in by_id if token.startswith("Ġ") and token[1:].isascii() and token[1:].isalpha()]


def _conversations(seed: int) -> Iterator[tuple[str, list[int], list[int]]]:
    """Endless conversations of one to three exchanges, as text, ids and labels. Only the answers have loss."""
    random, words = np.random.default_rng(seed), _words()

    def message(role: str, mean_length: int) -> dict[str, str]:
        # As in prose, a word's frequency is the inverse of its rank.
        ranks = len(words) ** random.random(random.integers(mean_length // 2, mean_length * 3 // 2))
        return {"role": role, "content": " ".join(words[int(rank) - 1] for rank in ranks) + "."}

    start, end = tokenizer().convert_tokens_to_ids(["<|im_start|>", "<|im_end|>"])
    header = tokenizer().encode("assistant\n")
    while True:
        exchanges = [(message("user", 50), message("assistant", 150)) for _ in range(random.integers(1, 4))]
        text = tokenizer().apply_chat_template([turn for exchange in exchanges for turn in exchange], tokenize=False)
        ids = tokenizer().encode(text)
        labels = [-100] * len(ids)
        for place in [place for place, token in enumerate(ids) if token == start]:
            body = place + 1 + len(header)
            if ids[place + 1 : body] == header:
                stop = ids.index(end, body) + 1
                labels[body:stop] = ids[body:stop]
        yield text, ids, labels


def packed_rows(seed: int, count: int) -> tuple[list[str], Any]:
    """Rows that are filled with whole conversations up to 8,192 tokens, and their texts."""
    texts, rows = [], []
    columns: dict[str, list[int]] = {"input_ids": [], "labels": [], "position_ids": []}
    for text, ids, labels in _conversations(seed):
        if len(columns["input_ids"]) + len(ids) > _LENGTH:
            rows.append({name: torch.tensor([values]) for name, values in columns.items()})
            columns = {name: [] for name in columns}
            if len(rows) == count:
                break
        texts.append(text)
        columns["input_ids"] += ids
        columns["labels"] += labels
        columns["position_ids"] += range(len(ids))
    return texts, rows


def dataset_rows(seed: int, count: int) -> tuple[list[str], Any]:
    """A tokenized dataset with one conversation in each row, and its texts."""
    from datasets import Dataset

    conversations = _conversations(seed)
    texts, ids, labels = zip(*(next(conversations) for _ in range(count)), strict=True)
    return list(texts), Dataset.from_dict({"input_ids": ids, "labels": labels})


def _against_tokenizing(work: str, make_input: Any, count: int) -> Row:
    """Both sides get the same new conversations in each round. The peer is the bare Rust tokenizer, on one thread."""
    made = cache(make_input)

    def scanning(seed: int) -> Work:
        _, batches = made(seed, count)

        def scan() -> None:
            result = seqviz.scan(batches, _CONTEXT, tokenizer=tokenizer(), progress=False)
            assert result.passed(strict=True) and "loss-on-user-turn" in result.to_dict()["ran"], result

        return scan

    def tokenizing(seed: int) -> Work:
        texts, _ = made(seed, count)
        return lambda: tokenizer().backend_tokenizer.encode_batch(texts, add_special_tokens=False)

    return time_row(work, "Tokenizing their text", *median_times(scanning, tokenizing, rounds=3))


def _random_rows(count: int) -> Iterator[dict[str, Any]]:
    """Packed rows of 16 samples of random ids."""
    positions = np.arange(_LENGTH) % 512
    for seed in range(count):
        ids = np.random.default_rng(seed).integers(3, 49152, _LENGTH)
        labels = np.where(positions < 170, -100, ids)
        yield {"input_ids": ids[None], "labels": labels[None], "position_ids": positions[None]}


def _in_new_process(count: int) -> int:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_peak_memory, count).result()


def _peak_memory(count: int) -> int:
    seqviz.scan(_random_rows(count), _CONTEXT, progress=False)
    return status_bytes()
