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
    options = spec.options

    offered: dict[str, Switch] = {}
    if any(sample.messages for sample in spec.samples):
        tokenizer = batch.context.tokenizer
        if options.chat_template:
            template = options.chat_template
        elif tokenizer and tokenizer.chat_template:
            template = ""  # the tokenizer's template is in use, so every built-in one is an alternative
        else:
            template = TEMPLATES[0]
        offered["chat_template"] = _choice_switch("chat_template", "Template", TEMPLATES, template)
        offered["train_on"] = _choice_switch("train_on", "Trained turns", get_args(TrainOn), options.train_on)
    offered |= flag_switches(batch)
    offered["mode"] = _choice_switch("mode", "Mode", MODES, options.mode)

    half_mean_length = max(1, batch.layout.length // batch.layout.sample_count // 2)
    offered["max_length"] = Switch(
        lambda value: {"options": {"max_length": value}}, "Tokens a sample", "max_length", default=str(half_mean_length)
    )
    return offered | mask_switches(batch)


def _choice_switch(option: str, label: str, choices: Sequence[str], current: str) -> Switch:
    """Make a switch that sets an option to any choice but the current one."""
    others = tuple(choice for choice in choices if choice != current)
    return Switch(lambda value: {"options": {option: value}}, label, option, others)
