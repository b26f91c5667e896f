"""The one exception that bad input raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class SeqvizError(ValueError):
    """Input that cannot be read or packed. Each problem names its place and its remedy."""

    def __init__(self, problems: str | Iterable[str], *, code: str | None = None) -> None:
        self.problems = (problems,) if isinstance(problems, str) else tuple(problems)
        self.code = code
        super().__init__("\n".join(self.problems))


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put `place` in front of every problem raised inside."""
    try:
        yield
    except SeqvizError as error:
        raise SeqvizError((f"{place}: {problem}" for problem in error.problems), code=error.code) from None


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Add the problems raised inside to the list, and go on."""
    try:
        yield
    except SeqvizError as error:
        problems.extend(error.problems)
