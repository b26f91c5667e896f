"""A Cosmos dataset's row, which holds one sample for each window of its video."""

from collections.abc import Mapping
from typing import Any

from seqviz.analysis.planning.tables.counts import count_of
from seqviz.analysis.planning.tables.table import WINDOWS
from seqviz.core.config.text import Text
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.tokenizer import Tokenizer


def clips_in(windows: Any, tokenizer: Tokenizer | None) -> list[tuple[int, int]]:
    """The frames and the caption's length of each window in a cell. Without a tokenizer the length is estimated."""
    if not isinstance(windows, list) or not windows or not all(isinstance(window, Mapping) for window in windows):
        raise SeqvizError(f"{WINDOWS} is not a list of windows. Give at least one, with start_frame and end_frame.")
    clips = []
    for number, window in enumerate(windows):
        with error_location(f"{WINDOWS}[{number}]"):
            start, end, interval = (
                count_of(window.get(key)) for key in ("start_frame", "end_frame", "temporal_interval")
            )
            if not 0 <= start <= end or interval == 0:
                raise SeqvizError("give start_frame ≤ end_frame, and a temporal_interval of 1 or more.")
            caption = window.get("caption") or ""
            if not isinstance(caption, str):
                raise SeqvizError("the caption is not text. Give it as one string.")
            # Both ends are frames of the clip.
            clips.append(((end - start) // max(interval, 1) + 1, len(Text(caption=caption).token_ids(tokenizer))))
    return clips
