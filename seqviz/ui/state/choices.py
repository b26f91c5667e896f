"""A batch's settings as one page sees them."""

from collections.abc import Iterator, MutableMapping


class PageChoices(MutableMapping[str, str]):
    """Notes each setting that a page reads or writes, so that the page's link can leave out all the others.

    For example, Compare writes `b_config`, and Mask never asks for it, so no link to Mask holds it. Listing the names
    notes nothing.

    Args:
        values: The settings of every page, by name.
        used: The names that this page has used. It grows in place.
    """

    def __init__(self, values: dict[str, str], used: set[str]) -> None:
        self._values = values
        self._used = used

    def __getitem__(self, name: str) -> str:
        self._used.add(name)
        return self._values[name]

    def __setitem__(self, name: str, value: str) -> None:
        self._used.add(name)
        self._values[name] = value

    def __delitem__(self, name: str) -> None:
        del self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._values))

    def __len__(self) -> int:
        return len(self._values)

    def for_link(self) -> dict[str, str]:
        """The settings that this page uses."""
        return {name: value for name, value in self._values.items() if name in self._used}
