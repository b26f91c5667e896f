"""The picture sizes that Cosmos generates, by resolution tier and aspect ratio."""

import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import PlainValidator

from seqviz.core.validation.fields import display_value, normalize_word, parse_number

Aspect = tuple[int, int]  # width to height
SQUARE, FOUR_THREE, WIDE = (1, 1), (4, 3), (16, 9)
_ASPECTS = (SQUARE, FOUR_THREE, WIDE)

# Width and height, for each of the aspect ratios above.
TIERS = {
    256: ((256, 256), (320, 256), (320, 192)),
    480: ((640, 640), (736, 544), (832, 480)),
    704: ((960, 960), (1088, 832), (1280, 704)),
    720: ((960, 960), (1104, 832), (1280, 720)),
    768: ((1024, 1024), (1184, 880), (1360, 768)),
}
DEFAULT_TIER = 720


def bucket(tier: int, aspect: Aspect) -> tuple[int, int]:
    """Return the (height, width) in pixels of a tier: 720 at 16:9 gives `(720, 1280)`, and at 9:16 `(1280, 720)`."""
    width, height = TIERS[tier][_ASPECTS.index((max(aspect), min(aspect)))]
    return (height, width) if aspect[0] >= aspect[1] else (width, height)


def _parse_tier(value: Any) -> int:
    """Accept `720`, `"720"` and `"720p"`."""
    with suppress(ValueError):
        number = normalize_word(value).removesuffix("p") if isinstance(value, str) else value
        tier = parse_number(number)
        if tier in TIERS:
            return int(tier)
    raise ValueError(f"{display_value(value)} is not a resolution tier. Use one of {', '.join(map(str, TIERS))}.")


def _parse_aspect(value: Any) -> Aspect:
    """Accept `"16,9"`, `"16:9"`, `"16x9"`, `"16/9"` and `[16, 9]`."""
    sides = re.split("[,:x×/]", normalize_word(value), maxsplit=2) if isinstance(value, str) else value
    with suppress(ValueError, TypeError):
        width, height = map(parse_number, sides)
        if (max(width, height), min(width, height)) in _ASPECTS:
            return int(width), int(height)
    raise ValueError(
        f'{display_value(value)} is not an aspect ratio of Cosmos. Use "1,1", "4,3", "3,4", "16,9" or "9,16".'
    )


Tier = Annotated[int, PlainValidator(_parse_tier)]
AspectRatio = Annotated[Aspect, PlainValidator(_parse_aspect)]
