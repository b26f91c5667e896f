"""Published attention patterns as rules, each with one number to vary. samples/rule-*.yaml shows each on a batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from seqviz.core.layout import Layout, Modality
from seqviz.core.rules.fields import noisy_segments

# Text is causal and blind to media, and all media read the text. Actions and sound read everything.
_AROUND_VISION = (
    'k.modality == "text" and (q.modality != "text" or k.index <= q.index)'
    ' or q.modality != "text" and q.modality != "vision"'
    ' or q.modality == k.modality == "vision" and '
)


@dataclass(frozen=True)
class NamedRule:
    """A pattern that can be tried on any batch that it `applies` to, with `batch.with_mask(named.text())`."""

    name: str
    credit: str
    template: str  # `{n}` stands for the setting
    applies: Callable[[Layout], bool]
    setting: str = ""  # what its one number is called, if it has one
    default: int = 0

    def text(self, value: int | None = None) -> str:
        """Write the rule with this value of its setting, or with the default."""
        return self.template.format(n=self.default if value is None else value)


def _has_vision_and_no_vit(layout: Layout) -> bool:
    return Modality.VISION in layout.modality_counts and Modality.VIT not in layout.modality_counts


def _has_video(layout: Layout) -> bool:
    table = layout.segments
    past_first_frame = table.first + table.length > table.height * table.width
    return _has_vision_and_no_vit(layout) and bool((past_first_frame & (table.modality == Modality.VISION)).any())


def _has_clean_and_noisy_clips(layout: Layout) -> bool:
    """Whether some sample has a clean clip and a noisy one of as many tokens."""
    table = layout.segments
    vision, noisy = table.modality == Modality.VISION, noisy_segments(layout)
    clean_tokens, noisy_tokens = (
        np.bincount(table.sample[chosen], table.length[chosen], layout.sample_count)
        for chosen in (vision & ~noisy & (table.item == 0), vision & noisy & (table.item == 1))
    )
    return _has_video(layout) and bool(((clean_tokens > 0) & (clean_tokens == noisy_tokens)).any())


NAMED_RULES = (
    NamedRule(
        "chunk-causal with a sink frame",
        "LongLive (2025), arXiv:2509.22622",
        _AROUND_VISION + "(k.frame == 0 or 0 <= q.frame // {n} - k.frame // {n} <= 1)",
        _has_video,
        "frames in a chunk",
        2,
    ),
    NamedRule(
        "teacher forcing",
        "MAGI (Zhou et al., 2025), arXiv:2501.12389",
        _AROUND_VISION + "(not k.noisy and k.frame // {n} < q.frame // {n}"
        " or k.noisy == q.noisy and k.frame // {n} == q.frame // {n})",
        _has_clean_and_noisy_clips,
        "frames in a chunk",
        1,
    ),
    NamedRule(
        "sliding tiles",
        "Sliding Tile Attention (Zhang et al., 2025), arXiv:2502.04507",
        _AROUND_VISION + "abs(q.frame // {n} - k.frame // {n}) <= 1 and abs(q.row // {n} - k.row // {n}) <= 1"
        " and abs(q.column // {n} - k.column // {n}) <= 1",
        _has_vision_and_no_vit,
        "side of a tile",
        4,
    ),
    NamedRule(
        "prefix with action tokens",
        "π0 (Physical Intelligence, 2024)",
        '(q.modality == "action" or k.modality != "action") and (q.noisy or not k.noisy)'
        ' and (q.modality != "text" or k.modality != "text" or k.index <= q.index)',
        lambda layout: Modality.ACTION in layout.modality_counts,
    ),
    NamedRule(
        "block-causal, as in block diffusion",
        "BD3-LM (Arriola et al., 2025), arXiv:2503.09573",
        "k.index // {n} <= q.index // {n}",
        lambda layout: set(layout.modality_counts) <= {Modality.TEXT, Modality.TOKENS, Modality.PADDING},
        "tokens in a block",
        16,
    ),
)
