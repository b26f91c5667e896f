"""What a tab has to tell its user, and where."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from seqviz.core.errors import SeqvizError

TOP = ""
"""The place of problems that no widget shows: the top of the page."""


@dataclass
class Messages:
    """A problem is filed under the key of the widget that caused it, and stays until that widget is used again."""

    problems: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    placed: set[str] = field(default_factory=set)  # the keys of the widgets that show their own problems
    cause: str = TOP  # the key of the widget whose callback is running

    def refuse(self, problems: Iterable[str]) -> None:
        """File problems under the widget that is being used or, if it shows none, at the top of the page."""
        place = self.cause if self.cause in self.placed else TOP
        distinct = tuple(dict.fromkeys((*self.problems.get(place, ()), *problems)))
        if distinct:
            self.problems[place] = distinct

    @contextmanager
    def trying(self, cause: str | None = None) -> Iterator[None]:
        """Catch a `SeqvizError` in the block, and file its problems. A `cause` first loses its earlier ones."""
        outer_cause = self.cause
        if cause is not None:
            self.cause = cause
            self.problems.pop(cause, None)
        try:
            yield
        except SeqvizError as error:
            self.refuse(error.problems)
        finally:
            self.cause = outer_cause

    def of(self, cause: str) -> tuple[str, ...]:
        """Return a widget's problems, for it to show beside itself. From now on, they are not sent to the top."""
        self.placed.add(cause)
        return self.problems.get(cause, ())

    def seen(self, problems: tuple[str, ...], notices: Iterable[str]) -> None:
        """Drop these messages from the top of the page, once a page that shows them has been drawn to its end."""
        self.problems[TOP] = tuple(problem for problem in self.problems.get(TOP, ()) if problem not in problems)
        self.notices = [notice for notice in self.notices if notice not in notices]

    def move_to_top(self) -> None:
        """Keep every problem in sight when an upload sends the user to another page."""
        self.problems = {TOP: tuple(problem for problems in self.problems.values() for problem in problems)}

    def leave(self) -> None:
        """Forget the widgets' problems after a change of page or batch, except those of the widget that made it."""
        self.problems = {place: self.problems.get(place, ()) for place in (TOP, self.cause)}
