"""Whether a Trainer's collator keeps the loss mask of the dataset's rows.

A collator that makes labels from the ids, as `DataCollatorForLanguageModeling` does, silently trains the prompts that
the dataset masked. Its batches are sound in themselves, so only the rows can show that.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.view import TokenView
from seqviz.core.random_state import random_state_kept
from seqviz.core.run_lengths import Bools, Ints, true_runs
from seqviz.formats.opening import as_batch
from seqviz.scanning.scanner import Setup
from seqviz.scanning.trainers import trainer_source

_ROWS_TRIED = 4
_MASK_KEYS = ("labels", "completion_mask", "assistant_masks")  # the first that a row has decides


def collator_findings(trainer: Any, setup: Setup) -> tuple[Finding, ...]:
    """Collate the dataset's first rows in a copy of this process, and report tokens that gain a loss."""
    with random_state_kept(), trainer_source(trainer, 1, _rows_and_their_batch) as source:
        messages = [message for _, (_, message) in source.stretches[0]]
    if not messages or not isinstance(messages[0], tuple):
        return ()  # the rows hold no ids, or cannot be collated. The real batches show the latter
    masks, batch = messages[0]
    try:
        view = as_batch(batch, setup.model_config, setup.context).view
    except SeqvizError:
        return ()  # the batch is not yet one of tokens, as with GRPO's prompts
    for number, (key, ids, has_loss) in masks.items():
        if count := _gained_loss(view, ids, has_loss):
            message = (
                f"Row {number} of the dataset gives {pluralize(count, 'token')} no loss under `{key}`, but they have "
                "labels once the row is collated. The model is trained on them, as on a prompt."
            )
            fix = "Give the rows `labels`, and use a collator that keeps them, such as DataCollatorForSeq2Seq."
            # A trainer may leave a mask unused on purpose, but not the labels.
            return (Finding("collator-drops-loss-mask", "error" if key == "labels" else "warning", message, fix),)
    return ()


def _rows_and_their_batch(loader: Any) -> Iterator[Any]:
    """This runs in the fork. The masks are read first, since a collator may change the rows."""
    rows = list(islice(loader.dataset, _ROWS_TRIED))
    masks = {number: mask for number, row in enumerate(rows) if (mask := _loss_mask(row))}
    yield (masks, loader.collate_fn(rows)) if masks else None


def _loss_mask(row: Any) -> tuple[str, Ints, Bools] | None:
    """Return the key that masks some of a row's tokens, the row's ids, and which of them have loss."""
    if not isinstance(row, Mapping) or "input_ids" not in row:
        return None
    key = next((key for key in _MASK_KEYS if key in row), None)
    if key is None:
        return None
    ids, values = np.array(row["input_ids"], dtype=np.int64), np.array(row[key])
    if ids.ndim != 1 or values.shape != ids.shape:
        return None
    has_loss = values != (IGNORE if key == "labels" else 0)
    if has_loss.all() or (key == "labels" and (values != ids)[has_loss].any()):
        return None  # labels that are shifted already, or are classes, do not mark tokens in their places
    return key, ids, has_loss


def _gained_loss(view: TokenView, ids: Ints, has_loss: Bools) -> int:
    """Count the row's masked tokens that the batch trains. Rows with the same ids may have different masks."""
    if view.ids is None or view.targets is None:
        return 0
    is_trained = np.roll(view.loss_mask, 1)
    counts = []
    for start, stop in zip(*view.boundaries.without_padding(*true_runs(~view.padding)), strict=True):
        length = min(stop - start, len(ids))  # the collator may cut a row, or add to its end
        if length > 1 and np.array_equal(view.ids[start : start + length], ids[:length]):
            counts.append(int((is_trained[start : start + length] & ~has_loss[:length])[1:].sum()))
    return min(counts, default=0)
