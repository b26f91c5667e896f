"""A run's folder: one JSON part for each rank, and the batches that the parts keep, as dumps."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from seqviz.config.decoding import decode
from seqviz.config.fields import shown
from seqviz.errors import SeqvizError, at
from seqviz.inputs.files import File
from seqviz.saving import replacing
from seqviz.scanning.tally import Example, Tally

VERSION = 1
VERSION_KEY = "seqviz_run"
_PART_BYTES = 2**28
# A part's own files all start with its name. Nothing else in the folder is ever touched.
_OWN = re.compile(r"(?P<part>part-(?P<rank>\d+)(?:-from-\d+)?)(?:\.json|-batch-\d+-[0-9a-f]{12}\.safetensors)")
_TALLY = TypeAdapter(Tally)
_WITHOUT_DUMPS: Any = {"examples": {"__all__": {"__all__": {"dump"}}}, "extremes": {"__all__": {"dump"}}}


def is_part(file: File) -> bool:
    return bool(re.match(rf'\s*\{{\s*"{VERSION_KEY}"\s*:', file.start(1024)))


def _is_named_as_part(name: str) -> bool:
    return name.endswith(".json") and bool(_OWN.fullmatch(name))


def is_run_folder(folder: Path) -> bool:
    return os.path.isdir(folder) and any(_is_named_as_part(path.name) for path in folder.glob("part-*.json"))


def write_part(tally: Tally, folder: Path, rank: int | None, first_step: int = 0) -> None:
    """It replaces an earlier run's part of that rank, or all parts if `rank` is None. A resumed run adds to them."""
    part = f"part-{rank or 0:05}" + f"-from-{first_step}" * bool(first_step)
    names = [each.dump and _dump_name(part, each) for each in _examples(tally)]
    data = {VERSION_KEY: VERSION, "dumps": [name or None for name in names]}
    data["tally"] = _TALLY.dump_python(tally, mode="json", exclude=_WITHOUT_DUMPS)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, example in zip(names, _examples(tally), strict=True):
            if name and not (folder / str(name)).exists():
                with replacing(folder / str(name)) as temporary:
                    temporary.write_bytes(example.dump)
        with replacing(folder / f"{part}.json") as temporary:
            temporary.write_text(json.dumps(data, separators=(",", ":")), encoding="utf-8")
        for own in filter(None, map(_OWN.fullmatch, os.listdir(folder))):
            number = int(own["rank"])
            earlier = rank is None or number == rank or (rank == 0 and number >= tally.world_size)
            if own[0] not in (*names, f"{part}.json") and (own["part"] == part or (earlier and not first_step)):
                (folder / own[0]).unlink(missing_ok=True)
    except OSError as error:
        raise SeqvizError(f"{folder}: this folder cannot be written ({error.strerror}). Choose another.") from None


def _dump_name(part: str, example: Example) -> str:
    return f"{part}-batch-{example.place.step}-{hashlib.sha256(example.dump).hexdigest()[:12]}.safetensors"


def _examples(tally: Tally) -> Iterator[Example]:
    """In the order of a part's `dumps`."""
    for rule in sorted(tally.examples):
        yield from tally.examples[rule]
    yield from (tally.extremes[name] for name in sorted(tally.extremes))


def files_in(folder: Path) -> list[File]:
    if not is_run_folder(folder):
        raise SeqvizError(f"{folder}: there is no saved run here. Give the folder that a scan was saved to.")
    return [File.at_path(folder / name) for name in sorted(os.listdir(folder)) if _OWN.fullmatch(name)]


def runs_among(files: Sequence[File]) -> list[list[File]]:
    """The files of each run, where they lie in several folders."""
    by_folder: dict[object, list[File]] = {}
    for file in files:
        by_folder.setdefault(file.path.parent if file.path else file.name.rpartition("/")[0], []).append(file)
    return list(by_folder.values())


def read_parts(files: Sequence[File]) -> Tally:
    """A part finds its dumps among `files` alone, and opens without them too."""
    by_name = {file.name.rpartition("/")[2]: file for file in files}
    # One that is empty or damaged must not be passed over, since it may hold the run's only error.
    parts = [file for file in files if is_part(file) or _is_named_as_part(file.name.rpartition("/")[2])]
    if not parts:
        raise SeqvizError("There is no run among these files. Give all the files of the folder that a scan saved.")
    if len({part.name.rpartition("/")[2] for part in parts}) < len(parts):
        raise SeqvizError("These files hold the parts of more than one run. Give one run at a time.")
    whole = Tally()
    for part in parts:
        text = part.read(_PART_BYTES)
        with at(part.name):
            whole.absorb(_part(decode(text), lambda name: by_name[name].read() if name in by_name else b""))
    return whole


def _part(text: str, dump_named: Callable[[str], bytes]) -> Tally:
    try:
        data = json.loads(text)
        if data[VERSION_KEY] != VERSION:
            raise SeqvizError(f"this run has version {shown(data[VERSION_KEY])}, not {VERSION}. Upgrade seqviz.")
        tally = _TALLY.validate_python(data["tally"])
        dumps = {id(each): dump_named(str(name)) for each, name in zip(_examples(tally), data["dumps"], strict=True)}
    except SeqvizError:
        raise
    except (ValidationError, ValueError, KeyError, TypeError, RecursionError):
        raise SeqvizError("this part of a run is damaged or cut short. Scan again.") from None
    tally.examples = {rule: [replace(e, dump=dumps[id(e)]) for e in own] for rule, own in tally.examples.items()}
    tally.extremes = {name: replace(each, dump=dumps[id(each)]) for name, each in tally.extremes.items()}
    return tally
