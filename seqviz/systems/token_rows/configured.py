"""Token rows from a config."""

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
from seqviz.systems.token_rows.hashing import digest_tensor
from seqviz.systems.token_rows.schema import RowSpec, Schema
from seqviz.systems.token_rows.window import Hashed, TokenRowsBatch, change_findings, row_document, rows_layout

Pair = tuple[Ids, Ids]


def pack(spec: Schema, context: PackContext) -> TokenRowsBatch:
    def ids(text: Text, place: str) -> Ids:
        if not len(found := text.token_ids(context.tokenizer)):
            raise SeqvizError(f"{place}: it has no tokens. A row needs a prompt and an answer.", code="prompt_lengths")
        return found

    written, current = [], []
    for number, row in enumerate(spec.samples):
        place = f"samples[{number}]"
        prompt, answer = ids(row.prompt, f"{place}.prompt"), ids(row.answer, f"{place}.answer")
        written.append((prompt, answer))
        current.append((
            ids(row.tamper.prompt, f"{place}.tamper.prompt") if row.tamper.prompt else prompt,
            ids(row.tamper.answer, f"{place}.tamper.answer") if row.tamper.answer else answer,
        ))  # fmt: skip
        _require_like_intent(row, spec.samples[0], place)
    corrected = [text.token_ids(context.tokenizer) if (text := row.corrected_prompt) else None for row in spec.samples]
    answered = [(() if own is None else own, answer) for own, (_, answer) in zip(corrected, current, strict=True)]
    for pairs in (written, current, answered):
        size = sum(row.repeat * (len(a) + len(b)) for row, (a, b) in zip(spec.samples, pairs, strict=True))
        limits.require_within(size, limits.TOKENS, "tokens", "Use fewer or shorter rows, or a lower `repeat`.")

    shown = corrected if spec.options.use_corrected_prompts else [None] * len(corrected)
    layout = rows_layout([
        row_document(prompt if other is None else other, answer, row.repeat)
        for row, (prompt, answer), other in zip(spec.samples, current, shown, strict=True)
    ])  # fmt: skip
    starts = offsets([row.repeat for row in spec.samples])
    batch = TokenRowsBatch(
        layout=layout,
        load=partial(_hashed, spec, written, current),
        corrected_prompt=lambda sample: corrected[int(find_run(starts, sample))],
    )
    if written == current:
        return batch
    changed = batch.whole.changed_rows()
    return replace(batch, changed=changed, findings=tuple(change_findings(layout, changed)))


def _require_like_intent(row: RowSpec, first: RowSpec, place: str) -> None:
    own, wanted = len(row.task_intent_targets), len(first.task_intent_targets)
    if own != wanted:
        raise SeqvizError(
            f"{place}.task_intent_targets: this row has {own} and the first has {wanted}. Give every row as many.",
            code="intent",
        )


def _hashed(spec: Schema, written: Sequence[Pair], current: Sequence[Pair]) -> Hashed:
    """Each distinct row is hashed once, however often it repeats."""
    rows = _distinct_rows(spec, written)
    arrays = stored.arrays_of(rows)
    repeats = ints([row.repeat for row in spec.samples])
    digests = np.repeat(stored.row_digests(arrays, 0, len(rows)), repeats, axis=0)
    now = rows if written == current else TokenRows.from_pairs(current)
    arrays["prompt_lengths"] = now.prompt_lengths.numpy()
    fields: dict[str, Any] = {
        name: np.repeat(arrays[name], repeats, axis=0) for name in stored.PER_ROW if name in arrays
    }
    each = np.split(now.token_ids.numpy(), now.row_offsets[1:-1].tolist())
    fields["token_ids"] = np.concatenate([np.tile(row, times) for row, times in zip(each, repeats, strict=True)])
    fields["row_offsets"] = offsets(np.repeat(now.row_offsets.diff().numpy(), repeats))
    fields = {name: torch.from_numpy(array) for name, array in fields.items()}
    return Hashed(replace(rows, **fields), digests)


def _distinct_rows(spec: Schema, pairs: Sequence[Pair]) -> TokenRows:
    table: dict[tuple[str, str], int] = {}
    index = [table.setdefault(row.authority_sha256, len(table)) for row in spec.samples]
    intent = torch.tensor([row.task_intent_targets for row in spec.samples], dtype=torch.float32)
    rows = TokenRows.from_pairs(
        pairs,
        authority_sha256=digest_tensor(bytes.fromhex(each) for pair in table for each in pair).unflatten(0, (-1, 2)),
        row_authority_index=torch.tensor(index, dtype=torch.int32),
        global_cursor_start=spec.options.global_cursor_start,
        task_intent_targets=intent if intent.numel() else None,
    )
    for number, row in enumerate(spec.samples):
        for digests, given in ((rows.prompt_sha256, row.prompt_sha256), (rows.window_sha256, row.window_sha256)):
            if given:
                digests[number] = digest_tensor([bytes.fromhex(given)])[0]
    return rows
