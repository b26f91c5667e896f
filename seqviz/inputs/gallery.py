"""The samples that ship with seqviz."""

from dataclasses import dataclass
from functools import cache

from seqviz.errors import SeqvizError
from seqviz.inputs.files import File
from seqviz.resources import SAMPLES_FOLDER

FIRST_SAMPLE = "tiny-video-with-actions"

# A sample's group, by how its file name starts.
_GROUPS = {
    "tiny-": "Token by token",
    "cosmos-": "Cosmos3 workloads",
    "supertokens-": "Supertokens",
    "attention-": "Sparse attention",
    "large-": "Large packs",
    "bagel-": "BAGEL",
    "tokens-": "Text batches",
    "speculative-": "Speculative",
    "token-rows-": "Token rows",
    "audio-": "Audio",
    "faults/": "Faulty batches",
}


@dataclass(frozen=True)
class Sample:
    key: str
    group: str
    name: str
    description: str
    file: File


@cache
def samples() -> dict[str, Sample]:
    found = {}
    for prefix, group in _GROUPS.items():
        for path in sorted(SAMPLES_FOLDER.glob(f"{prefix}*")):
            if path.suffix in (".yaml", ".json", ".toml"):
                key, file = path.relative_to(SAMPLES_FOLDER).with_suffix("").as_posix(), File.at_path(path)
                found[key] = Sample(key, group, file.source.data["name"], file.source.data["description"], file)
    return found


def sample_named(key: str) -> Sample:
    if key not in samples():
        raise SeqvizError(f"There is no sample {key[:80]!r}. Pick one from the gallery on Home.")
    return samples()[key]
