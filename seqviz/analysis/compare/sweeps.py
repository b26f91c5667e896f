"""Sweeping one numeric setting, and pricing every mode at each of its values.

A setting is either a number in the config, such as a clip's frames, or the number that some modes take, such as the
frames in a chunk. The first kind changes every mode. The second leaves the other modes as they are.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from seqviz.analysis.compare.modes import PackingMode
from seqviz.analysis.compare.overview import Metric, PricedBatch
from seqviz.core.batch import Batch
from seqviz.core.errors import SeqvizError
from seqviz.core.validation.paths import Path
from seqviz.formats.config.editing import apply_edits
from seqviz.formats.configs import config_of, pack_config

MOST_VALUES = 8
_SECTIONS = ("samples", "attention", "options")
_AXES = ("frames", "height", "width")
# Keys that hold names or places, and no sizes.
_NOT_SIZES = ("ids", "_id", "indexes", "positions", "groups", "condition_frames", "condition_steps", "seed")


@dataclass(frozen=True)
class Setting:
    """A number that can be swept.

    Attributes:
        name: What menus and links call it, such as "frames of vision.pixels".
        current: Its value now. Where the samples differ, this is the first one's.
        paths: Every place where the config or a variant states it. The setting of a mode has none.
    """

    name: str
    current: int
    paths: tuple[Path, ...] = ()

    def suggested_values(self) -> list[int]:
        """Return a few values around the current one."""
        if self.current < 4:
            return [1, 2, 4, 8]
        values = [self.current // 4, self.current // 2, self.current, self.current * 2]
        if self.name.startswith("frames of") and self.current % 4 == 1 and self.current > 16:
            # Video tokenizers take one frame, and then groups of four.
            values = [(value - 1) // 4 * 4 + 1 for value in values]
        return sorted(set(values))


@dataclass(frozen=True)
class Sweep:
    """The result of a sweep.

    Attributes:
        setting: What was swept.
        values: The values that it took.
        metric: What was counted.
        lines: For each mode's name, the metric at each value. It is None where that is unknown or was refused.
        refused: For each reason why a point could not be packed, the first such point.
    """

    setting: Setting
    values: Sequence[int]
    metric: Metric
    lines: dict[str, list[float | None]] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)


def settings_of(batch: Batch, modes: Sequence[PackingMode]) -> dict[str, Setting]:
    """List what can be swept, by name: frames first, then the modes' settings, then the config's other numbers."""
    data = batch.config.data if batch.config else {}
    places: dict[str, list[tuple[Path, int]]] = {}
    for name, path, number in _sizes_in_config(data, ()):
        places.setdefault(name, []).append((path, number))
    for variant, overrides in (data.get("variants") or {}).items():
        # A variant that states the number again must follow the sweep too.
        for name, path, number in _sizes_in_config(overrides or {}, ("variants", variant)):
            places.setdefault(name, []).append((path, number))
    in_config = [Setting(name, found[0][1], tuple(path for path, _ in found)) for name, found in places.items()]
    of_modes = [Setting(mode.setting, int(mode.value.partition(",")[0] or 4)) for mode in modes if mode.setting]
    frames = [setting for setting in in_config if setting.name.startswith("frames of") and setting.current > 1]
    return {setting.name: setting for setting in (*frames, *of_modes, *in_config)}


def _sizes_in_config(data: Mapping[str, Any], path: Path) -> Iterator[tuple[str, Path, int]]:
    for section in _SECTIONS:
        yield from _sizes_in(data.get(section), (*path, section), () if section == "samples" else (section,))


def _sizes_in(node: Any, path: Path, keys: tuple[str, ...]) -> Iterator[tuple[str, Path, int]]:
    """Find every positive whole number under `node`, with its name and path. All samples share their names."""
    name = ".".join(keys)
    if name.endswith(_NOT_SIZES):
        return
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from _sizes_in(child, (*path, key), (*keys, str(key)))
    elif _is_size(node):
        yield name, path, node
    elif isinstance(node, list | tuple) and len(node) == len(_AXES) and all(map(_is_size, node)):
        for index, axis in enumerate(_AXES):
            yield f"{axis} of {name}", (*path, index), node[index]
    elif isinstance(node, list | tuple):
        for index, child in enumerate(node):
            if isinstance(child, Mapping):
                yield from _sizes_in(child, (*path, index), keys)


def _is_size(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value > 0


def parse_values(text: str) -> list[int]:
    """Read the values of a sweep, such as "1, 2, 4", and sort them."""
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and len(word) < 10 and int(word) > 0 for word in words):
        raise SeqvizError(f"{text[:40]!r} is no list of values. Give whole numbers from 1 on, such as 2, 4, 8.")
    values = sorted(set(map(int, words)))
    if len(values) > MOST_VALUES:
        raise SeqvizError(f"A sweep takes at most {MOST_VALUES} values, and these are {len(values):,}. Give fewer.")
    return values


def sweep(
    batch: Batch, modes: Sequence[PackingMode], setting: Setting, values: Sequence[int], metric: Metric, layer: int = 0
) -> Sweep:
    """Count a metric for every mode at every value of a setting. A point that cannot be packed leaves a gap."""
    result = Sweep(setting, values, metric, {mode.name: [None] * len(values) for mode in modes})
    for index, value in enumerate(values):
        try:
            swept = _with_number(batch, setting, value)
        except SeqvizError as error:
            result.refused.setdefault(error.problems[0], f"Every mode at {value:,}")
            continue
        for mode in modes:
            line = result.lines[mode.name]
            has_setting = not setting.paths and mode.setting == setting.name
            if index and not (setting.paths or has_setting):
                line[index] = line[0]
                continue
            # A window of several axes gets the value on each of them.
            text = ", ".join([str(value)] * len(mode.value.split(","))) if has_setting else None
            try:
                line[index] = metric.of(PricedBatch(mode.apply(swept, text), layer))
            except SeqvizError as error:
                result.refused.setdefault(error.problems[0], f"{mode.name} at {value:,}")
    return result


def _with_number(batch: Batch, setting: Setting, value: int) -> Batch:
    """Pack the batch again, with this value wherever its config states the setting."""
    if not setting.paths or batch.config is None:
        return batch
    config = config_of(apply_edits(batch.config.data, dict.fromkeys(setting.paths, value)))
    return pack_config(config, batch.context).with_overrides(batch.overrides)
