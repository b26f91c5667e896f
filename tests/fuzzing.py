"""Ways to damage a file. SEQVIZ_FUZZING multiplies the number of examples, for a longer search."""

import copy
import os

from hypothesis import settings
from hypothesis import strategies as st

NUMBERS = st.integers(-2, 24) | st.sampled_from([-100, 2**31, 2**70, 0.5, float("nan"), float("inf"), True, "x", None])
VALUES = st.recursive(NUMBERS, lambda inner: st.lists(inner, max_size=4), max_leaves=8)


def examples(count):
    return settings(max_examples=count * int(os.environ.get("SEQVIZ_FUZZING", 1)))


def mutated(data, value, depth=4):
    """One value somewhere inside is replaced or dropped. The greater `depth`, the deeper it tends to lie."""
    if not (isinstance(value, list | dict) and value and data.draw(st.integers(0, depth))):
        return data.draw(VALUES)
    value = copy.copy(value)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if data.draw(st.integers(0, depth)):
        value[key] = mutated(data, value[key], depth)
    else:
        del value[key]
    return value


def damaged(data, content):
    """A few bytes are changed, and the end may be cut off."""
    content, places = bytearray(content), st.integers(0, len(content) - 1)
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        content[place] = byte
    return bytes(content[: data.draw(st.none() | places)])
