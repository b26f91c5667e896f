"""A run's folder: a JSON file for each part, the batches that it keeps as dumps, and the tables of its sample log.

Every file of a part has the part's random id in its name, and a part writes and deletes no other file. So any number
of processes can save to one folder, at once or in turn, and the user's own files there are safe.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.validation.fields import display_value
from seqviz.formats.config.decoding import decode
from seqviz.formats.files import File
from seqviz.formats.safe_writing import atomic_write
from seqviz.scanning.census.log import MOST_SAMPLES, RECORD_BYTES, TABLES
from seqviz.scanning.jobs import ID_LENGTH, Origin, Part, distinct, id_of, jobs_of, total_of
from seqviz.scanning.series import Number
from seqviz.scanning.tally import Example, Tally

VERSION = 2
VERSION_KEY = "seqviz_run"
_PART_BYTES = 2**28
_ID = rf"[0-9a-f]{{{ID_LENGTH}}}"
_STEM = rf"part-\d+-job-(?P<job>{_ID})-{_ID}"
_STEM_OF_VERSION_1 = r"part-(?P<rank>\d+)(?:-from-(?P<first_step>\d+))?"
_DUMP_ENDING = r"-batch-\d+-[0-9a-f]{12}\.safetensors"
_PART_NAME = re.compile(rf"{_STEM}\.json")
_PART_NAME_OF_VERSION_1 = re.compile(rf"{_STEM_OF_VERSION_1}\.json")
_DUMP_NAME = re.compile(rf"(?:{_STEM}|{_STEM_OF_VERSION_1}){_DUMP_ENDING}")
_TABLE_NAME = re.compile(rf"{_STEM}-(?:{'|'.join(TABLES)})\.hashes")
_MOST_SAMPLES_READ = 2 * MOST_SAMPLES  # over all parts, so that memory does not grow with the ranks
_ORIGIN, _TALLY = TypeAdapter(Origin), TypeAdapter(Tally)
_TABLE_SIZES = TypeAdapter(dict[str, Number])
_WITHOUT_DUMPS: Any = {"examples": {"__all__": {"__all__": {"dump"}}}, "extremes": {"__all__": {"dump"}}}


# Writing


def write_part(part: Part, folder: Path) -> None:
    """Write a part, or bring its files up to date. It can be read whole at every moment."""
    stem, examples = _stem(part), list(_examples(part.tally))
    dump_names = [_dump_name(stem, example) if example.dump else None for example in examples]
    data = {
        VERSION_KEY: VERSION,
        "origin": _ORIGIN.dump_python(part.origin, mode="json"),
        "dumps": dump_names,
        "tables": {name: part.tally.samples.size(name) for name in TABLES},
        "tally": _TALLY.dump_python(part.tally, mode="json", exclude=_WITHOUT_DUMPS),
    }
    with _changing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, example in zip(dump_names, examples, strict=True):
            if name and not (folder / name).exists():
                _write_privately(folder / name, example.dump)
        for name, records in part.tally.samples.tables.items():
            _append_privately(folder / _table_name(stem, name), records)
        _write_privately(folder / f"{stem}.json", json.dumps(data, separators=(",", ":")).encode())
        # A worse batch has taken the place of these.
        for name in _dumps_in(folder, stem).difference(dump_names):
            (folder / name).unlink(missing_ok=True)


def copy_part(part: Part, folder: Path) -> None:
    """Write a part that was loaded or merged, unless the folder has it already. Its scan may have gone on since."""
    path = folder / f"{_stem(part)}.json"
    if not os.path.exists(path) or _read_part(File.at_path(path))[0].progress < part.progress:
        write_part(part, folder)


def remove_part(part: Part, folder: Path) -> None:
    stem = _stem(part)
    with _changing(folder):
        for name in (f"{stem}.json", *_dumps_in(folder, stem), *(_table_name(stem, table) for table in TABLES)):
            (folder / name).unlink(missing_ok=True)


@contextmanager
def _changing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SeqvizError(f"{folder}: this folder cannot be written ({error.strerror}). Choose another.") from None


def _write_privately(path: Path, content: bytes) -> None:
    """Dumps hold training data, and a part's messages may quote it."""
    with atomic_write(path, private=True) as temporary:
        temporary.write_bytes(content)


def _append_privately(path: Path, records: bytearray) -> None:
    """Write the records that the file lacks. A long run saves often, and must not write all its samples each time."""
    written = path.stat().st_size if path.exists() else 0
    if written >= len(records):
        return
    try:
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            stream.write(records[written:])
    except OSError:  # some mounts of object stores cannot append
        _write_privately(path, bytes(records))


def _table_name(stem: str, table: str) -> str:
    return f"{stem}-{table}.hashes"


def _stem(part: Part) -> str:
    return f"part-{part.origin.rank:05}-job-{part.origin.job}-{part.origin.id}"


def _dump_name(stem: str, example: Example) -> str:
    return f"{stem}-batch-{example.place.step}-{hashlib.sha256(example.dump).hexdigest()[:12]}.safetensors"


def _dumps_in(folder: Path, stem: str) -> set[str]:
    pattern = re.compile(stem + _DUMP_ENDING)
    return {name for name in os.listdir(folder) if pattern.fullmatch(name)}


def _examples(tally: Tally) -> Iterator[Example]:
    """In the order of a part's `dumps`."""
    for rule in sorted(tally.examples):
        yield from tally.examples[rule]
    yield from (tally.extremes[name] for name in sorted(tally.extremes))


# Finding a run's files


def is_part(file: File) -> bool:
    """Whether this file begins as a part does, whatever its name."""
    return bool(re.match(rf'\s*\{{\s*"{VERSION_KEY}"\s*:', file.start(1024)))


def _counts_as_part(file: File) -> bool:
    """A part that is empty or damaged must not be passed over, since it may hold the run's only error."""
    name = _base_name(file)
    if _PART_NAME.fullmatch(name):
        return True
    if not _PART_NAME_OF_VERSION_1.fullmatch(name):
        return is_part(file)
    # Spark and other tools also write `part-00001.json`, so here the content decides.
    key = f'"{VERSION_KEY}"'.encode()
    is_cut_short = (b"{" + key).startswith(file.head.strip(b"\0 \r\n"))
    return is_cut_short or key in file.head or is_part(file)


def _base_name(file: File) -> str:
    return file.name.rpartition("/")[2]


def _parts_in(folder: Path) -> Iterator[File]:
    for path in sorted(folder.glob("part-*.json")):
        is_named_as_part = _PART_NAME.fullmatch(path.name) or _PART_NAME_OF_VERSION_1.fullmatch(path.name)
        if is_named_as_part and not path.is_dir() and _counts_as_part(file := File.at_path(path)):
            yield file


def is_run_folder(folder: Path) -> bool:
    # An empty `part-00001.json` alone is more likely an empty shard of a dataset.
    return os.path.isdir(folder) and any(file.size or _PART_NAME.fullmatch(file.name) for file in _parts_in(folder))


def files_in(folder: Path) -> list[File]:
    """The parts in a run's folder, with their dumps and tables."""
    parts = list(_parts_in(folder)) if os.path.isdir(folder) else []
    if not parts:
        raise SeqvizError(f"{folder}: there is no saved run here. Give the folder that a scan was saved to.")
    names = [name for name in sorted(os.listdir(folder)) if _DUMP_NAME.fullmatch(name) or _TABLE_NAME.fullmatch(name)]
    return parts + [File(name, path=folder / name) for name in names]


def holds_other_jobs(folder: Path, jobs: Sequence[str]) -> bool:
    """Whether the folder has a part that belongs to none of these jobs."""
    names = (_PART_NAME.fullmatch(file.name) for file in _parts_in(folder))
    return any(name is None or name["job"] not in jobs for name in names)


def runs_among(files: Sequence[File]) -> list[list[File]]:
    """The files of each run, where they lie in several folders."""
    by_folder: dict[object, list[File]] = {}
    for file in files:
        by_folder.setdefault(file.path.parent if file.path else file.name.rpartition("/")[0], []).append(file)
    return list(by_folder.values())


# Reading


def read_parts(files: Sequence[File]) -> tuple[Part, ...]:
    """The parts among these files. A part finds its dumps among `files` alone, and opens without them too."""
    part_files = [file for file in files if _counts_as_part(file)]
    if not part_files:
        raise SeqvizError("There is no run among these files. Give all the files of the folder that a scan saved.")
    if len(set(map(_base_name, part_files))) < len(part_files):
        raise SeqvizError("These files hold the parts of more than one run. Give one run at a time.")
    stored = [_read_part(file) for file in part_files]
    parts = distinct(part for part, *_ in stored)
    by_name = {_base_name(file): file for file in files}
    # Every rank keeps its own worst batches. Only the worst of each job are read, so memory does not grow with ranks.
    kept = {job.id: set(_examples(total_of(job.parts))) for job in jobs_of(parts)}
    for part, dump_names, table_sizes in stored:
        _attach_tables(part, table_sizes, by_name, _MOST_SAMPLES_READ // len(stored))
        wanted = kept.get(part.origin.job, set())
        dumps = {
            example: by_name[name] for example, name in dump_names.items() if example in wanted and name in by_name
        }
        _attach_dumps(part.tally, dumps)
    return parts


def _read_part(file: File) -> tuple[Part, dict[Example, str], dict[str, int]]:
    """A part alone, with the file name of each example's dump and the number of records in each of its tables."""
    content = file.read(_PART_BYTES)
    with error_location(file.name):
        text = decode(content)
        try:
            data = json.loads(text)
            version = data[VERSION_KEY]
            if version not in (1, VERSION):
                raise SeqvizError(f"this run has version {display_value(version)}, not {VERSION}. Upgrade seqviz.")
            tally = _TALLY.validate_python(data["tally"])
            origin = data["origin"] if version == VERSION else _migrate_version_1(tally, _base_name(file), text)
            dump_names = dict(zip(_examples(tally), map(str, data["dumps"]), strict=True))
            table_sizes = _TABLE_SIZES.validate_python(data.get("tables", {}))
            return Part(_ORIGIN.validate_python(origin), tally), dump_names, table_sizes
        except SeqvizError:
            raise
        except (ValidationError, ValueError, KeyError, TypeError, RecursionError):
            raise SeqvizError("this part of a run is damaged or cut short. Remove it, and scan again.") from None


def _migrate_version_1(tally: Tally, file_name: str, text: str) -> dict[str, Any]:
    """Bring the tally up to date, and give the origin that version 1 did not store.

    Its file name told a part's rank and the step that it was resumed at. Nothing told its job, so all parts with one
    number of ranks and one first step count as one job.
    """
    failed_traces = {note for note in tally.notes if note.startswith("The model was not traced on batch")}
    tally.notes -= failed_traces
    tally.skipped |= failed_traces
    name = _PART_NAME_OF_VERSION_1.fullmatch(file_name)
    first_step = int(name["first_step"] or 0) if name else 0
    checked_bins = tally.series.by_step("batches").nonzero()[0].tolist()
    return {
        "id": id_of(file_name, text),
        "job": id_of("version 1", tally.world_size, first_step),
        "rank": int(name["rank"]) if name else min(tally.finished | tally.series.ranks.keys(), default=0),
        "training": id_of("version 1", sorted(tally.names)),
        "first_step": first_step,
        "reached": checked_bins[-1] * tally.series.width + 1 if checked_bins else first_step,
    }


def _attach_dumps(tally: Tally, dumps: Mapping[Example, File]) -> None:
    def with_dump(example: Example) -> Example:
        try:
            return replace(example, dump=dumps[example].read() if example in dumps else b"")
        except OSError:  # a scan that is still running has just replaced this batch by a worse one
            return example

    tally.examples = {rule: [with_dump(example) for example in kept] for rule, kept in tally.examples.items()}
    tally.extremes = {name: with_dump(example) for name, example in tally.extremes.items()}


def _attach_tables(part: Part, sizes: Mapping[str, int], files: Mapping[str, File], most_samples: int) -> None:
    """Read a part's sample log. A file may be longer than the part says, if its scan has gone on since."""
    log = part.tally.samples
    for table in TABLES:
        size, name = sizes.get(table, 0), _table_name(_stem(part), table)
        if not size:
            continue
        if name not in files or files[name].size < size * RECORD_BYTES:
            # The samples may hold the run's only error.
            part.tally.skip(f"The samples were not counted, since {name} is missing or cut short. Give every file.")
            log.stopped_at = 0
            continue
        wanted = min(size, most_samples) if table == "seen" else size
        log.tables[table] = bytearray(files[name].first_bytes(wanted * RECORD_BYTES))
        if wanted < size:
            last_step = int(log.table(table)["step"].max(initial=0))
            log.stopped_at = last_step if log.stopped_at is None else min(log.stopped_at, last_step)
