"""The picture sizes that Cosmos generates, by resolution tier and aspect ratio."""

import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import PlainValidator

from seqviz.core.validation.fields import display_value, normalize_word, parse_number

Aspect = tuple[int, int]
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
    """Height and width."""
    width, height = TIERS[tier][_ASPECTS.index((max(aspect), min(aspect)))]
    return (height, width) if aspect[0] >= aspect[1] else (width, height)


def _tier(value: Any) -> int:
    with suppress(ValueError):
        if (
            tier := parse_number(normalize_word(value).removesuffix("p") if isinstance(value, str) else value)
        ) in TIERS:
            return int(tier)
    raise ValueError(f"{display_value(value)} is not a resolution tier. Use one of {', '.join(map(str, TIERS))}.")


def _aspect(value: Any) -> Aspect:
    sides = re.split("[,:x×/]", normalize_word(value), maxsplit=2) if isinstance(value, str) else value
    with suppress(ValueError, TypeError):
        across, down = map(parse_number, sides)
        if (max(across, down), min(across, down)) in _ASPECTS:
            return int(across), int(down)
    raise ValueError(
        f'{display_value(value)} is not an aspect ratio of Cosmos. Use "1,1", "4,3", "3,4", "16,9" or "9,16".'
    )


Tier = Annotated[int, PlainValidator(_tier)]
AspectRatio = Annotated[Aspect, PlainValidator(_aspect)]
