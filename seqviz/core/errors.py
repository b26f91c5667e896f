"""The one exception that bad input raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from seqviz.core.escaping import visible


class SeqvizError(ValueError):
    """Raised for input that cannot be read, packed or checked. It is a `ValueError`.

    Attributes:
        problems: One printable line for each problem, with its place and its remedy. `str(error)` joins them.
        code: A short name for the kind of error, such as `"bad_rank"`, for programs to test. Many errors have None.

    Example:
        >>> import seqviz
        >>> try:
        ...     seqviz.Mask.from_splits([4], [4], ["casual"])
        ... except seqviz.SeqvizError as error:
        ...     print(error.problems[0])
        attn_modes[0] is 'casual'. Use causal, full or noise.
    """

    def __init__(self, problems: str | Iterable[str], *, code: str | None = None) -> None:
        self.problems = tuple(map(visible, [problems] if isinstance(problems, str) else problems))
        self.code = code
        super().__init__("\n".join(self.problems))

    def __str__(self) -> str:
        # Unpickling passes the joined text to `__init__`, which takes it for one line, and then restores `problems`.
        return "\n".join(self.problems)


@contextmanager
def error_location(place: str) -> Iterator[None]:
    """Put `place` in front of every problem raised inside."""
    try:
        yield
    except SeqvizError as error:
        raise SeqvizError((f"{place}: {problem}" for problem in error.problems), code=error.code) from None


@contextmanager
def collect_problems(problems: list[str]) -> Iterator[None]:
    """Add the problems raised inside to the list, and go on."""
    try:
        yield
    except SeqvizError as error:
        problems.extend(error.problems)
