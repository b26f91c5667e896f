"""The settings of a Qwen-VL config that the Compare page offers to change: the model, and the padding mode."""

from typing import get_args

from seqviz.analysis.compare.switches import Overrides, Switch
from seqviz.systems.qwen_vl.configured import QwenBatch
from seqviz.systems.qwen_vl.presets import PRESETS, PROCESSORS
from seqviz.systems.qwen_vl.schema import Options


def qwen_switches(batch: QwenBatch) -> dict[str, Switch]:
    options = batch.spec.options
    presets = tuple(name for name, preset in PRESETS.items() if preset["options"]["model_type"] != options.model_type)
    modes = tuple(mode for mode in get_args(Options.model_fields["mode"].annotation) if mode != options.mode)
    return {
        "model": Switch(_as_preset, f"Instead of {options.model_type}", "b_model", presets),
        "mode": Switch(lambda mode: {"options": {"mode": mode}}, f"Instead of {options.mode}", "b_mode", modes),
    }


def _as_preset(name: str) -> Overrides:
    """Switch to a preset, and set its values explicitly.

    Naming the preset is not enough, since a config.json may have written the first model's values into the config.
    """
    model_type = PRESETS[name]["options"]["model_type"]
    options = {"model_type": model_type, "patch_size": PROCESSORS[model_type]["patch_size"]}
    return {"preset": name, "options": options, "model": PRESETS[name]["model"]}
