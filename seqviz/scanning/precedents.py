"""The structures that have passed every rule in a scan, so that the next batch of one needs no layout."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from seqviz.analysis.cost import attention_flops
from seqviz.checks import Findings
from seqviz.core.batch import ModelConfig
from seqviz.scanning.measures import Measures
from seqviz.scanning.structure import STRUCTURAL_RULES, Structure, special_ids, structure_of

_MOST = 64


@dataclass(frozen=True, eq=False)
class _Passed:
    findings: Findings
    measures: Measures


class Precedents:
    def __init__(self, model_config: ModelConfig, has_tokenizer: bool) -> None:
        self._facts, self._special = model_config, special_ids(model_config)
        # Rules read the words where they can, and these facts make exact lengths or other keys matter.
        particular = (
            model_config.token_strings,
            model_config.attention_chunk_size,
            model_config.cp_size,
            model_config.keys,
            model_config.past_length,
        )
        self._usable = not has_tokenizer and not any(particular)
        self._passed: LRUCache[Any, _Passed] = LRUCache(_MOST)

    def structure(self, batch: Any) -> Structure | None:
        return structure_of(batch, self._facts, self._special) if self._usable else None

    def recall(self, structure: Structure | None) -> tuple[Findings, Measures] | None:
        passed = structure and self._passed.get(structure.key)
        return (passed.findings, self._measures(structure, passed.measures)) if structure and passed else None

    def learn(self, structure: Structure | None, findings: Findings, measures: Measures) -> None:
        """Only where the layout has shown the batch to be as plain as its structure says."""
        applied = {*findings.ran, *(each.rule for each in findings.not_run)}
        if structure is None or findings or not applied <= STRUCTURAL_RULES:
            return
        own = self._measures(structure, measures)
        figures = [(each.slots, each.loss, each.pairs, each.flops) for each in (own, measures)]
        if np.array_equal(own.lengths, measures.lengths) and figures[0] == figures[1]:
            self._passed[structure.key] = _Passed(findings, measures)

    def _measures(self, structure: Structure, like: Measures) -> Measures:
        lengths, model = structure.lengths, self._facts.dimensions
        pairs = int((lengths * (lengths + 1) // 2).sum())
        return replace(
            like,
            lengths=lengths,
            slots=max(int(lengths.sum()), self._facts.max_num_tokens or 0),
            loss=structure.loss,
            pairs=pairs,
            flops=model.num_layers * attention_flops(pairs, model) if model else 0,
        )
