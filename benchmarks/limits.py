"""How soon a file past a limit is refused, and how long a very large one takes to open.

Run with `python -m benchmarks.limits`.
"""

import json
import time
from contextlib import suppress

from seqviz import SeqvizError
from seqviz.inputs.files import File
from seqviz.inputs.opening import open_file
from seqviz.packers.batch import Context
from tests.config.oversized import PAST_A_LIMIT


def _seconds(text: str, *expected: type[Exception]) -> float:
    """Processor time, which other work on the machine disturbs least."""
    file, start = File.of_text("benchmark", text), time.process_time()
    with suppress(*expected):
        open_file(file, Context())
    return time.process_time() - start


def main() -> None:
    _seconds("samples: [{text: 1}]")
    refusal, name = max((_seconds(text, SeqvizError), name) for name, (text, _) in PAST_A_LIMIT.items())
    print(f"The slowest of {len(PAST_A_LIMIT)} refusals ({name}): {refusal:.2f} s")
    clips = [{"text": 5 + n % 60, "vision": {"latent": [1 + n % 3, 12, 10 + n % 7], "fps": 24}} for n in range(100_000)]
    for name, text in {
        "One clip 100,000 times": json.dumps({"preset": "cosmos3-nano", "samples": [clips[40] | {"repeat": 100_000}]}),
        "100,000 clips in JSON": json.dumps({"preset": "cosmos3-nano", "samples": clips}),
        "100,000 clips in YAML": "preset: cosmos3-nano\nsamples:\n" + "".join(f"- {clip}\n" for clip in clips),
    }.items():
        print(f"{name}: {_seconds(text):.2f} s")


if __name__ == "__main__":
    main()
