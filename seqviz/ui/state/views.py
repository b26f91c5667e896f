"""Where the user is looking in one batch, on each page."""

from dataclasses import dataclass, field, replace

from seqviz.core.batch import Batch
from seqviz.formats.links import View


@dataclass
class Views:
    """The views of one batch.

    The zoom, and the choice of the declared mask or of tiles, belong to one page. The selection, which is a layer, a
    query and a key, follows the user from page to page, and every page that uses it says what it is.
    """

    _by_page: dict[str, View] = field(default_factory=dict)
    _selection: View = field(default_factory=View)
    _drawn: dict[str, Batch] = field(default_factory=dict)  # for a page that draws another batch, such as a variant

    def get(self, page: str, batch: Batch) -> View:
        """Return a page's view of `batch`. Whatever lies outside the batch that the page draws is reset."""
        selection = self._selection
        view = replace(self._by_page.get(page, View()), layer=selection.layer, query=selection.query, key=selection.key)
        return view.fitted(self._drawn.get(page, batch))

    def set(self, page: str, view: View) -> None:
        self._by_page[page] = view
        self._selection = view

    def draw_instead(self, page: str, batch: Batch) -> None:
        self._drawn[page] = batch

    def after_change(self, before: Batch, after: Batch) -> "Views":
        """Return the views for a batch that was derived again. If its length changed, tokens no longer correspond."""
        if before.layout.length != after.layout.length:
            return Views()
        return Views(dict(self._by_page), self._selection)

    def copy(self) -> "Views":
        return Views(dict(self._by_page), self._selection, dict(self._drawn))
