"""What a tab has to tell its user, and where."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from seqviz.core.errors import SeqvizError

TOP = ""


@dataclass
class Messages:
    """A problem is filed under the key of the widget that caused it, and stays until that widget is used again."""

    problems: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    placed: set[str] = field(default_factory=set)  # the widgets that show their own problems
    cause: str = TOP

    def refuse(self, problems: Iterable[str]) -> None:
        place = self.cause if self.cause in self.placed else TOP
        if found := tuple(dict.fromkeys((*self.problems.get(place, ()), *problems))):
            self.problems[place] = found

    @contextmanager
    def trying(self, cause: str | None = None) -> Iterator[None]:
        before = self.cause
        if cause is not None:
            self.cause = cause
            self.problems.pop(cause, None)
        try:
            yield
        except SeqvizError as error:
            self.refuse(error.problems)
        finally:
            self.cause = before

    def of(self, cause: str) -> tuple[str, ...]:
        """For the widget to show beside itself."""
        self.placed.add(cause)
        return self.problems.get(cause, ())

    def seen(self, problems: tuple[str, ...], notices: Iterable[str]) -> None:
        """Those at the top go once a page that shows them is complete."""
        self.problems[TOP] = tuple(each for each in self.problems.get(TOP, ()) if each not in problems)
        self.notices = [each for each in self.notices if each not in notices]

    def move_to_top(self) -> None:
        self.problems = {TOP: tuple(problem for each in self.problems.values() for problem in each)}

    def leave(self) -> None:
        """For a change of page or batch, after which the widgets are others."""
        self.problems = {place: self.problems.get(place, ()) for place in (TOP, self.cause)}
