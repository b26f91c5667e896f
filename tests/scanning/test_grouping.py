"""A dataset's rows are checked in groups, and must get what each would get alone."""

import numpy as np
import pyarrow as pa
import pytest

import seqviz
from seqviz.scanning import scanner
from tests.checks.planted_chat import CHAT, conversation

CONTEXT = CHAT | {"model_type": "llama", "attn_implementation": "sdpa", "vocab_size": 1000}


def chat_row(random):
    roles = ["user", "assistant"] * random.integers(1, 3)
    ids, labels = conversation([(role, random.integers(10, 90, random.integers(3, 9)).tolist()) for role in roles])
    return {"input_ids": ids, "labels": labels, "attention_mask": [1] * len(ids)}


def spoiled(row, kind, random):
    ids, labels, mask = (list(row[name]) for name in ("input_ids", "labels", "attention_mask"))
    token = int(random.integers(4, len(ids) - 2))
    if kind == "cut":
        ids, labels, mask = ids[:-3], labels[:-3], mask[:-3]
    elif kind == "no labels":
        labels = [-100] * len(ids)
    elif kind == "shifted":
        labels = [*labels[1:], -100]
    elif kind == "wrong label":
        labels[token] = 91
    elif kind == "wrong id":
        ids[token] = 5000
    elif kind == "masked":
        mask[token] = 0
    elif kind == "question":
        labels[token - 1 : token + 1] = ids[token - 1 : token + 1]
    elif kind == "short labels":
        labels = labels[:-1]
    return {"input_ids": ids, "labels": labels, "attention_mask": mask}


def without_coverage(run):
    """A group lists a rule as run if it applied to any of its rows."""
    summary = run.to_dict()
    return {key: value for key, value in summary.items() if key not in ("name", "ran", "not_run", "assumed")}


@pytest.mark.parametrize("seed", range(3))
def test_the_result_is_that_of_each_row_alone(seed):
    random = np.random.default_rng(seed)
    rows = [chat_row(random) for _ in range(70)]
    kinds = ["cut", "no labels", "shifted", "wrong label", "wrong id", "masked", "question", "short labels"]
    for number, kind in zip(random.choice(len(rows), len(kinds), replace=False), kinds, strict=True):
        rows[number] = spoiled(rows[number], kind, random)
    options = {"ignore": ["answer-truncated"] if seed == 2 else [], "progress": False}
    table = pa.Table.from_pylist(rows)
    grouped = seqviz.scan(table, CONTEXT, **options)
    # Rows are never grouped under a user's rule.
    alone = seqviz.scan(table, CONTEXT, rules=seqviz.rules.rule("nothing")(lambda tokens: ()), **options)
    assert len(alone.to_dict()["findings"]) >= 4
    assert without_coverage(grouped) == without_coverage(alone)
    assert grouped.worst("costliest").to_dict() == alone.worst("costliest").to_dict()


def test_healthy_rows_are_not_checked_alone(monkeypatch):
    random = np.random.default_rng(0)
    monkeypatch.setattr(scanner.Scanner, "check", lambda *_, **__: pytest.fail("A row was checked alone."))
    run = seqviz.scan(pa.Table.from_pylist([chat_row(random) for _ in range(130)]), CONTEXT, progress=False)
    assert run.passed(strict=True) and run.to_dict()["batches"] == 130
