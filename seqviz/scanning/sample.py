"""Two made-up runs, for the Run page to open on."""

from functools import cache
from typing import Any

import numpy as np

from seqviz.core.run_lengths import expand_runs, offsets
from seqviz.scanning.jobs import Origin, Part, id_of
from seqviz.scanning.run import Run
from seqviz.scanning.scanner import Scanner, setup_of
from seqviz.scanning.tally import Place, Tally

SAMPLES = {"Sample run": True, "Sample run, fixed": False}  # whether each has the faults
_STEPS, _RANKS, _BUDGET = 80, 2, 512
_PAD, _BOS, _EOS = 0, 1, 2
_CONTEXT = {"pad_token_id": _PAD, "bos_token_id": _BOS, "eos_token_id": _EOS, "max_num_tokens": _BUDGET}
_MODEL = {"model_type": "llama", "attn_implementation": "flash_attention_2"}
_SECOND_SOURCE = range(44, 62)  # steps of longer samples, of which some open with two BOS
_CROSSING = Place(23, 1)  # the one batch in which a label crosses a boundary


@cache
def sample_run(name: str) -> Run:
    scanner = Scanner(setup_of(_CONTEXT | _MODEL, None), Tally({name}, _RANKS))
    for rank in range(_RANKS):
        for step in range(_STEPS):
            place = Place(step, rank)
            scanner.check(_batch(place, faulty=SAMPLES[name]), place)
        scanner.finish(rank)
    return Run((Part(Origin(id=id_of(name), job=id_of(name)), scanner.tally),))


def _batch(place: Place, faulty: bool) -> dict[str, Any]:
    random = np.random.default_rng([place.step, place.rank])
    is_second = place.step in _SECOND_SOURCE
    shortest, longest = (90, 240) if is_second else (16, 110)
    lengths = random.integers(shortest, longest, size=_BUDGET // 16)
    lengths = lengths[np.cumsum(lengths) <= _BUDGET]
    sample, positions = expand_runs(lengths)
    edges = offsets(lengths)
    ids = random.integers(3, 30_000, len(positions))
    ids[edges[:-1]], ids[edges[1:] - 1] = _BOS, _EOS
    prompt_share = 0.7 if is_second else 0.3
    labels = np.where(positions < lengths[sample] * prompt_share, -100, ids)
    if faulty and is_second and random.random() < 0.4:
        ids[edges[1] + 1] = _BOS
    if faulty and place == _CROSSING:
        labels[edges[2]] = _BOS
    return {"input_ids": ids[None], "labels": labels[None], "position_ids": positions[None]}
