"""The structure of a plain packed batch: all that the rules can tell about it without its words.

Two batches of one structure differ only in their ordinary ids and in the lengths of long runs of them. So when one
has passed every rule, so has the other, and a scan need not lay it out. Anything irregular has no structure here.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from seqviz.core.batch import ModelConfig
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Ints, ints, run_starts
from seqviz.formats.chat.well_known import VOCABULARIES

# The rules that are known to see no more than the structure. Where any other applies, every batch is laid out.
STRUCTURAL_RULES = frozenset(
    (
        *("all-labels-ignored", "label-crosses-boundary", "labels-not-shifted", "labels-shifted-twice"),
        *("answer-truncated", "eos-masked-as-pad", "loss-after-stop", "stop-token-untrained"),
        *("loss-mask-off-by-one", "loss-on-user-turn", "bos-inside-document", "double-bos", "documents-not-separated"),
        *("attention-to-future", "cross-document-leak", "document-split-by-mask", "fully-masked-rows", "mask-inverted"),
        *("padding-as-many-documents", "padding-has-loss", "padding-inside-sequence", "real-token-masked"),
        *("cu-seqlens-disagree", "cu-seqlens-not-int32", "cu-seqlens-out-of-range", "cu-seqlens-short-of-total"),
        *("cu-seqlens-unsorted", "empty-segment", "max-seqlen-too-small"),
        *("left-pad-positions", "low-precision-positions", "positions-do-not-advance", "positions-not-reset"),
    )
)
_LONG = 4  # tokens in a run. No rule looks further than that from where something changes
_MOST_TOKENS = 1_000_000
_ORDINARY = -1
_PER_TOKEN = ("input_ids", "labels", "position_ids", "attention_mask", "seq_idx")
_OFFSETS = ("cu_seq_lens_q", "cu_seq_lens_k", "cu_seqlens")
_LONGEST = ("max_length_q", "max_length_k", "max_seqlen")
_KEYS = frozenset((*_PER_TOKEN, *_OFFSETS, *_LONGEST))
_WHOLE = frozenset(f"{library}int{bits}" for library in ("", "torch.") for bits in (8, 32, 64))


@dataclass(frozen=True, eq=False)
class Structure:
    key: Hashable
    lengths: Ints  # of the documents
    loss: int


def structure_of(batch: Any, model_config: ModelConfig, special: Ints) -> Structure | None:
    """`special` are the ids that any fact names."""
    if not isinstance(batch, Mapping) or "input_ids" not in batch or not _KEYS.issuperset(batch):
        return None
    dtypes = {key: "int64" if type(each) is int else str(getattr(each, "dtype", "")) for key, each in batch.items()}
    if not _WHOLE.issuperset(dtypes.values()):
        return None
    try:
        tensors = {key: each.cpu().numpy() if hasattr(each, "cpu") else np.asarray(each) for key, each in batch.items()}
    except (RuntimeError, TypeError):
        return None
    shape = tensors["input_ids"].shape
    flat = {key: tensors[key].ravel() for key in _PER_TOKEN if key in tensors}
    if len(shape) not in (1, 2) or any(tensors[key].shape != shape for key in flat):
        return None
    ids, width = ints(flat["input_ids"]), shape[-1]
    if not 0 < len(ids) <= _MOST_TOKENS or (samples := _plain_samples(flat, width, model_config)) is None:
        return None
    trained = flat["labels"] != IGNORE if "labels" in flat else np.zeros(len(ids), dtype=bool)
    if not _is_plain(ids, flat, trained, width) or (extra := _boundaries(tensors, samples)) is None:
        return None
    rows = _rows(np.where(np.isin(ids, special), ids, _ORDINARY), trained, samples, width, model_config)
    key = (frozenset(dtypes.items()), shape[:-1], extra, rows)
    return Structure(key, samples.lengths, int(trained.sum() - trained[::width].sum()))


def special_ids(model_config: ModelConfig) -> Ints:
    named = (value for name, value in model_config if name.endswith(("_id", "_ids")) and value is not None)
    return ints([each for value in named for each in (value if isinstance(value, tuple) else [value])])


def _plain_samples(flat: Mapping[str, Any], width: int, model_config: ModelConfig) -> Boundaries | None:
    """The samples, if positions count from 0 in each, none is tiny, and a window would not narrow any."""
    count = len(flat["input_ids"])
    if (positions := flat.get("position_ids")) is None:
        samples = Boundaries(np.arange(0, count, width), count)
    else:
        samples = Boundaries.from_flags(positions == 0)
        if (
            positions[::width].any()
            or (positions != np.arange(count) - np.repeat(samples.starts, samples.lengths)).any()
        ):
            return None
    lengths = samples.lengths
    return samples if lengths.min() >= _LONG and lengths.max() <= (model_config.sliding_window or count) else None


def _is_plain(ids: Ints, flat: Mapping[str, Any], trained: Any, width: int) -> bool:
    """Labels are the ids, nothing is masked, no row ends as padding might, and no ids spell a known chat format."""
    return bool(
        0 <= ids.min() <= ids.max() < 2**31
        and ("labels" not in flat or not (trained & (flat["labels"] != ids)).any())
        and ("attention_mask" not in flat or (flat["attention_mask"] == 1).all())
        and (ids[width - 1 :: width] != ids[width - 2 :: width]).all()
        and not any(((ids[:-1] == header[0]) & (ids[1:] == header[1])).any() for header in VOCABULARIES)
    )


def _boundaries(tensors: Mapping[str, Any], samples: Boundaries) -> Hashable | None:
    """None unless every other tensor tells the same documents. Else, which offsets are filled out with empty ones."""
    edges, lengths, filled = samples.offsets, samples.lengths, set()
    for key in tensors.keys() & _OFFSETS:
        own = tensors[key]
        if own.ndim != 1 or not np.array_equal(own[: len(edges)], edges) or (own[len(edges) :] != edges[-1]).any():
            return None
        filled |= {key} if len(own) > len(edges) else set()
    if len({len(tensors[key]) for key in tensors.keys() & _OFFSETS}) > 1:
        return None
    if any(tensors[key].ndim or tensors[key] < lengths.max() for key in tensors.keys() & _LONGEST):
        return None
    if "seq_idx" in tensors and (tensors["seq_idx"].ravel() != samples.sample_of_token).any():
        return None
    return frozenset(filled)


def _rows(kinds: Ints, trained: Any, samples: Boundaries, width: int, model_config: ModelConfig) -> Hashable:
    """Each row's different documents, each as its runs of like tokens and with those of the document before it."""
    edges, lengths = samples.offsets, samples.lengths
    starts = run_starts(kinds, trained, samples.sample_of_token)
    sizes = np.minimum(np.diff(starts, append=len(kinds)), _LONG)
    runs = ((kinds[starts] * 2 + trained[starts]) * (_LONG + 1) + sizes).tolist()
    documents = [tuple(runs[a:b]) for a, b in pairwise(np.searchsorted(starts, edges).tolist())]
    # A document that does not end in an EOS is taken for truncated if it is the longest.
    cut = ((lengths == lengths.max()) & ~np.isin(kinds[edges[1:] - 1], model_config.eos_token_id)).tolist()
    rows: list[set[Hashable]] = [set() for _ in range(len(kinds) // width)]
    for number, (start, stop) in enumerate(pairwise(edges.tolist())):
        place = (start % width == 0, stop % width == 0, cut[number])
        rows[start // width].add((documents[number - 1], documents[number], *place))
    return frozenset(map(frozenset, rows))
