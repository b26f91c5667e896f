"""The samples that ship with seqviz."""

from dataclasses import dataclass
from functools import cache

from seqviz.core.errors import SeqvizError
from seqviz.core.registry import SYSTEMS, Default
from seqviz.formats.files import File
from seqviz.ui.resources import SAMPLES_FOLDER

_FIRST_SAMPLE = Default("home.sample")


@dataclass(frozen=True)
class GallerySample:
    key: str
    """A file in samples/. Its key is its path there without the suffix, and is what a link names it by."""

    group: str
    name: str
    description: str
    file: File


@cache
def samples() -> dict[str, GallerySample]:
    """Return every sample by its key, in the order of the gallery's groups."""
    group_by_prefix = {prefix: group for system in SYSTEMS.values() for prefix, group in system.samples.items()}
    group_by_prefix |= {"recording-": "Recordings of models", "trace-": "Traces of models", "faults/": "Faulty batches"}
    by_key = {}
    for prefix, group in group_by_prefix.items():
        for path in sorted(SAMPLES_FOLDER.glob(f"{prefix}*")):
            if path.suffix in (".yaml", ".json", ".toml"):
                key = path.relative_to(SAMPLES_FOLDER).with_suffix("").as_posix()
                file = File.at_path(path)
                by_key[key] = GallerySample(key, group, file.source.data["name"], file.source.data["description"], file)
    return by_key


def first_sample() -> str:
    """Return the key of the sample that a new tab opens."""
    return _FIRST_SAMPLE.value() or next(iter(samples()))


def sample_named(key: str) -> GallerySample:
    if key not in samples():
        raise SeqvizError(f"There is no sample {key[:80]!r}. Pick one from the gallery on Home.")
    return samples()[key]
