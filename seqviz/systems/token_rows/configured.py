"""Packs a `layout: token_rows` config.

A config can show what a damaged file looks like: a row's `tamper` replaces its tokens after the row was hashed. So
every row has two versions here, the `original` that is hashed and the `current` one that is laid out.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from seqviz.core import limits
from seqviz.core.batch import PackContext
from seqviz.core.config.text import Text
from seqviz.core.errors import SeqvizError
from seqviz.core.layout.parts import Ids
from seqviz.core.run_lengths import find_run, ints, offsets
from seqviz.systems.token_rows import stored
from seqviz.systems.token_rows.arrays import TokenRows
from seqviz.systems.token_rows.hashing import stack_digests
from seqviz.systems.token_rows.schema import RowSpec, Schema
from seqviz.systems.token_rows.window import HashedRows, TokenRowsBatch, changed_row_findings, row_document, rows_layout

PromptAndAnswer = tuple[Ids, Ids]


def pack(spec: Schema, context: PackContext) -> TokenRowsBatch:
    original: list[PromptAndAnswer] = []
    current: list[PromptAndAnswer] = []
    corrected_prompts: list[Ids | None] = []
    for index, row in enumerate(spec.samples):
        location = f"samples[{index}]"
        prompt = _token_ids(row.prompt, f"{location}.prompt", context)
        answer = _token_ids(row.answer, f"{location}.answer", context)
        original.append((prompt, answer))
        if row.tamper.prompt:
            prompt = _token_ids(row.tamper.prompt, f"{location}.tamper.prompt", context)
        if row.tamper.answer:
            answer = _token_ids(row.tamper.answer, f"{location}.tamper.answer", context)
        current.append((prompt, answer))
        _require_same_intent_count(row, spec.samples[0], location)
        corrected_prompts.append(row.corrected_prompt.token_ids(context.tokenizer) if row.corrected_prompt else None)

    corrected = [
        (() if prompt is None else prompt, answer)
        for prompt, (_, answer) in zip(corrected_prompts, current, strict=True)
    ]
    for pairs in (original, current, corrected):
        _require_within_token_limit(spec, pairs)

    documents = []
    for row, (prompt, answer), corrected_prompt in zip(spec.samples, current, corrected_prompts, strict=True):
        if spec.options.use_corrected_prompts and corrected_prompt is not None:
            prompt = corrected_prompt
        documents.append(row_document(prompt, answer, row.repeat))
    layout = rows_layout(documents)
    first_samples = offsets([row.repeat for row in spec.samples])
    batch = TokenRowsBatch(
        layout=layout,
        load_rows=partial(_hashed_rows, spec, original, current),
        corrected_prompt=lambda sample: corrected_prompts[int(find_run(first_samples, sample))],
    )
    if original == current:
        return batch
    changed = batch.as_file.changed_rows()
    return replace(batch, changed=changed, findings=tuple(changed_row_findings(layout, changed)))


def _token_ids(text: Text, location: str, context: PackContext) -> Ids:
    ids = text.token_ids(context.tokenizer)
    if not len(ids):
        raise SeqvizError(f"{location}: it has no tokens. A row needs a prompt and an answer.", code="prompt_lengths")
    return ids


def _require_same_intent_count(row: RowSpec, first_row: RowSpec, location: str) -> None:
    count, expected = len(row.task_intent_targets), len(first_row.task_intent_targets)
    if count != expected:
        raise SeqvizError(
            f"{location}.task_intent_targets: this row has {count} and the first has {expected}. "
            "Give every row as many.",
            code="intent",
        )


def _require_within_token_limit(spec: Schema, pairs: Sequence[PromptAndAnswer]) -> None:
    token_count = sum(
        row.repeat * (len(prompt) + len(answer)) for row, (prompt, answer) in zip(spec.samples, pairs, strict=True)
    )
    limits.require_within(token_count, limits.TOKENS, "tokens", "Use fewer or shorter rows, or a lower `repeat`.")


def _hashed_rows(spec: Schema, original: Sequence[PromptAndAnswer], current: Sequence[PromptAndAnswer]) -> HashedRows:
    """Return the current rows, repeated, with the digests of the original ones. A repeated row is hashed only once."""
    repeats = ints([row.repeat for row in spec.samples])
    original_rows = _unrepeated_rows(spec, original)
    arrays = stored.field_arrays(original_rows)
    digests = np.repeat(stored.row_digests(arrays, 0, len(original_rows)), repeats, axis=0)

    # Tampering changes the tokens, the offsets and the prompt lengths. Every other field stays as it was.
    current_rows = original_rows if original == current else TokenRows.from_pairs(current)
    arrays["prompt_lengths"] = current_rows.prompt_lengths.numpy()
    repeated = {name: np.repeat(arrays[name], repeats, axis=0) for name in stored.PER_ROW_FIELDS if name in arrays}
    ids_by_row = np.split(current_rows.token_ids.numpy(), current_rows.row_offsets[1:-1].tolist())
    repeated["token_ids"] = np.concatenate(
        [np.tile(ids, repeat) for ids, repeat in zip(ids_by_row, repeats, strict=True)]
    )
    repeated["row_offsets"] = offsets(np.repeat(current_rows.row_offsets.diff().numpy(), repeats))
    tensors: dict[str, Any] = {name: torch.from_numpy(array) for name, array in repeated.items()}
    return HashedRows(replace(original_rows, **tensors), digests)


def _unrepeated_rows(spec: Schema, pairs: Sequence[PromptAndAnswer]) -> TokenRows:
    """Return one row for every sample of the config, with the digests and intent targets that the config gives it."""
    # Rows with the same pair of authority digests share one entry of the table.
    index_by_authority: dict[tuple[str, str], int] = {}
    for row in spec.samples:
        index_by_authority.setdefault(row.authority_sha256, len(index_by_authority))
    authority_digests = stack_digests(bytes.fromhex(digest) for pair in index_by_authority for digest in pair)
    authority_indexes = [index_by_authority[row.authority_sha256] for row in spec.samples]
    intent_targets = torch.tensor([row.task_intent_targets for row in spec.samples], dtype=torch.float32)
    rows = TokenRows.from_pairs(
        pairs,
        authority_sha256=authority_digests.unflatten(0, (-1, 2)),
        row_authority_index=torch.tensor(authority_indexes, dtype=torch.int32),
        global_cursor_start=spec.options.global_cursor_start,
        task_intent_targets=intent_targets if intent_targets.numel() else None,
    )
    for index, row in enumerate(spec.samples):
        if row.prompt_sha256:
            rows.prompt_sha256[index] = stack_digests([bytes.fromhex(row.prompt_sha256)])[0]
        if row.window_sha256:
            rows.window_sha256[index] = stack_digests([bytes.fromhex(row.window_sha256)])[0]
    return rows
