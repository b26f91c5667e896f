"""Exporting a plan: its assignment as a table, and any one of its packs as a batch."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from seqviz.analysis.planning.dataset import Dataset
from seqviz.analysis.planning.pieces import Pieces
from seqviz.core.batch import Batch, PackContext
from seqviz.core.run_lengths import Ints
from seqviz.formats.configs import config_of, pack_config

_METADATA = {"seqviz_format": "1"}


def assignment_table(dataset: Dataset, pieces: Pieces, pack: Ints, ranks: int) -> pa.Table:
    """Build the table that `Plan.assignment` describes. Dropped samples are inserted in the dataset's order."""
    dropped = np.flatnonzero(np.bincount(pieces.sample, minlength=len(dataset)) == 0)
    where = np.searchsorted(pieces.sample, dropped)
    pack = np.insert(pack, where, -1)
    placing = {"pack": pack, "step": pack // ranks, "rank": pack % ranks}
    columns = {
        "sample": np.insert(pieces.sample, where, dropped),
        "start": np.insert(pieces.start, where, 0),
        "length": np.insert(pieces.length, where, dataset.lengths[dropped]),
        **{name: pa.array(values, mask=pack < 0) for name, values in placing.items()},
    }
    return pa.table(columns, metadata=_METADATA)


def table_bytes(table: pa.Table, form: Literal["csv", "parquet"]) -> bytes:
    sink = pa.BufferOutputStream()
    if form == "parquet":
        pyarrow.parquet.write_table(table, sink)
    else:
        sink.write(f"{','.join(table.column_names)}\n".encode())  # pyarrow would quote the names
        pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
    return sink.getvalue().to_pybytes()


def pack_batch(name: str, dataset: Dataset, pieces: Pieces, budget: int, padded: bool) -> Batch:
    """Write a config for one pack's pieces, and pack it.

    Whole samples that came from a config go through that config's packer. Pieces of text become a text batch. For
    anything else, such as a video that was cut, only the causal and full splits are kept.
    """
    prices = pieces.prices(dataset)
    causal = prices.causal
    if dataset.config_of and not len(pieces.cut(dataset)):
        data = dataset.config_of(pieces.sample)
        if hasattr(getattr(config_of(data).spec, "options", None), "max_num_tokens"):
            data["options"] = {**(data.get("options") or {}), "max_num_tokens": budget}
    elif (causal == pieces.length).all():
        options = {"mode": "right_padded" if padded else "padding_free"}
        samples = _repeated(map(_text, causal.tolist(), prices.loss_start.tolist()))
        data = {"layout": "tokens", "options": options, "samples": samples}
    else:
        data = {"layout": "splits", "samples": _repeated(map(_splits, causal.tolist(), pieces.length.tolist()))}
    if "model" not in data and "preset" not in data:
        data["model"] = dataset.model._asdict()
    heading = {"version": 1, "name": name, "description": f"One pack of a plan with a budget of {budget:,} tokens."}
    # The heading goes first in the text, and also wins over the one that the samples came with.
    return pack_config(config_of(heading | data | heading), dataset.context or PackContext())


def _text(length: int, loss_start: int) -> dict[str, Any]:
    """Describe a text whose loss starts at `loss_start`. That is the prompt's last token, which predicts the answer."""
    prompt = min(loss_start + 1, length)
    return {"prompt": prompt, "answer": length - prompt} if loss_start else {"answer": length}


def _splits(causal: int, length: int) -> dict[str, Any]:
    """Describe a sample as a causal split and then a full one."""
    parts = ((causal, "causal", "text"), (length - causal, "full", "generation"))
    return {"splits": [{"length": size, "mode": mode, "name": name} for size, mode, name in parts if size]}


def _repeated(samples: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join equal neighbours into one entry with a `repeat`."""
    runs = ((sample, len(list(copies))) for sample, copies in groupby(samples))
    return [sample | {"repeat": repeat} if repeat > 1 else sample for sample, repeat in runs]
