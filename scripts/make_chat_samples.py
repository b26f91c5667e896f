"""Writes the gallery's DPO and GRPO batches, in TRL's forms, with a vocabulary of their own words."""

import json
import re
from statistics import mean, stdev
from typing import Any

from seqviz.formats.chat.well_known import FORMATS
from seqviz.ui.resources import SAMPLES_FOLDER

PAD, END = "<|endoftext|>", "<|im_end|>"
PAIRS = [
    ("What is the capital of Australia?", "Canberra, which lies inland between Sydney and Melbourne.", "Sydney."),
    (
        "My code throws a KeyError. What should I do?",
        "The key is not in the dict. Print the keys to see why, or use d.get(key) if it may be missing.",
        "Wrap everything in try and except, and ignore the error.",
    ),
    ("Give me a word that rhymes with light.", "Night.", "Light is a word with five letters."),
]
GROUPS = {
    "What is 17 × 6?": {
        f"17 × 6 = 60 + 42 = 102.{END}": 1.0,
        f"102{END}": 0.8,
        f"17 × 6 = 96.{END}": 0.0,
        f"It is about a hundred.{END}": 0.2,
    },
    "How many letters are in the word banana?": {
        f"Five.{END}": 0.0,
        f"b, a, n, a, n, a: that makes six.{END}": 1.0,
        f"Six.{END}": 0.9,
        f"A banana is a fruit.{END}": 0.0,
    },
}


class Vocabulary(dict[str, int]):
    def ids(self, text: str) -> list[int]:
        return [
            self.setdefault(piece, len(self)) for piece in re.findall(r"<\|\w+\|>| ?[A-Za-z]+|\n| ?[^\d\s]|.", text)
        ]

    def prompt(self, question: str) -> list[int]:
        return self.ids(f"<|im_start|>user\n{question}{END}\n<|im_start|>assistant\n")

    def context(self) -> dict[str, Any]:
        special = {"pad_token_id": self[PAD], "eos_token_id": self[END], "bos_token_id": self["<s>"]}
        strings = {number: text for text, number in self.items()}
        markers = FORMATS["ChatML"].model_dump(mode="json", exclude_defaults=True)
        return {"framework": "trl", **special, "turn_markers": markers, "token_strings": strings}


def padded(rows: list[list[int]], left: bool = False) -> tuple[list[list[int]], list[list[int]]]:
    """The ids and their mask. The pad's id is 0."""
    width = max(map(len, rows))

    def filled(row: list[int]) -> list[int]:
        return [0] * (width - len(row)) + row if left else row + [0] * (width - len(row))

    return [filled(row) for row in rows], [filled([1] * len(row)) for row in rows]


def dpo(words: Vocabulary) -> dict[str, Any]:
    rows = [(words.prompt(pair[0]), words.ids(f"{pair[side]}{END}\n")) for side in (1, 2) for pair in PAIRS]
    ids, mask = padded([prompt + answer for prompt, answer in rows])
    return {
        "name": "DPO pairs",
        "description": "Three prompts, each with a chosen and a rejected answer, as TRL's DPO collator stacks them.",
        "input_ids": ids,
        "attention_mask": mask,
        "completion_mask": padded([[0] * len(prompt) + [1] * len(answer) for prompt, answer in rows])[0],
        "context": words.context(),
    }


def grpo(words: Vocabulary) -> dict[str, Any]:
    prompts = padded([words.prompt(question) for question, group in GROUPS.items() for _ in group], left=True)
    completions = padded([words.ids(text) for group in GROUPS.values() for text in group])
    rewards = [list(group.values()) for group in GROUPS.values()]
    return {
        "name": "GRPO rollouts",
        "description": "Two prompts with four sampled completions each, and their advantages, as TRL's GRPO has them.",
        **dict(
            zip(("prompt_ids", "prompt_mask", "completion_ids", "completion_mask"), prompts + completions, strict=True)
        ),
        "advantages": [round((each - mean(group)) / stdev(group), 4) for group in rewards for each in group],
        "context": words.context() | {"num_generations": 4},
    }


if __name__ == "__main__":
    for make in (dpo, grpo):
        batch = make(Vocabulary({PAD: 0, "<s>": 1, END: 2}))
        lines = (f" {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in batch.items())
        text = "{\n" + ",\n".join(lines) + "\n}\n"
        (SAMPLES_FOLDER / f"chat-{make.__name__}.json").write_text(text, encoding="utf-8")
