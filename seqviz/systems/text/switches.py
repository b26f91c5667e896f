"""The settings of a text batch that Compare offers to change."""

from collections.abc import Sequence
from typing import get_args

from seqviz.analysis.compare.stated_masks import mask_switches
from seqviz.analysis.compare.switches import Switch, flag_switches
from seqviz.core.batch import Batch
from seqviz.systems.text.schema import MODES, TEMPLATES, Schema, TrainOn


def switches(batch: Batch) -> dict[str, Switch]:
    spec = batch.config.spec if batch.config else None
    assert isinstance(spec, Schema)

    def one_of(name: str, label: str, choices: Sequence[str], own: str) -> dict[str, Switch]:
        others = tuple(each for each in choices if each != own)
        return {name: Switch(lambda value: {"options": {name: value}}, label, name, others)}

    options, found = spec.options, dict[str, Switch]()
    if any(sample.messages for sample in spec.samples):
        template = options.chat_template or TEMPLATES[0]
        has_own = batch.context.tokenizer and batch.context.tokenizer.chat_template and not options.chat_template
        found |= one_of("chat_template", "Template", TEMPLATES, "" if has_own else template)
        found |= one_of("train_on", "Trained turns", get_args(TrainOn), options.train_on)
    found |= flag_switches(batch) | one_of("mode", "Mode", MODES, options.mode)
    half = str(max(1, batch.layout.length // batch.layout.sample_count // 2))
    length = Switch(lambda value: {"options": {"max_length": value}}, "Tokens a sample", "max_length", default=half)
    return found | {"max_length": length} | mask_switches(batch)
