"""The mask sections of a report: one for each distinct layer, saying whether its mask was measured or assumed."""

from collections.abc import Iterator

from seqviz.core.batch import Batch, Layer
from seqviz.core.layout.naming import pluralize
from seqviz.figures.basis import mask_basis
from seqviz.figures.report.sections import ReportSection
from seqviz.figures.views.mask import mask_picture
from seqviz.figures.views.panes import mask_pane
from seqviz.figures.views.words import decoder_for
from seqviz.formats.numbers import format_numbers

MASK_HINT = "A row is a query, and a coloured cell is a key that it sees; paler where only some of a pixel's pairs are."
_MOST_PICTURES = 12
_SIZE, _SMALLER = 860, 620


def layer_sections(batch: Batch, layer: int, by_segment: bool) -> Iterator[ReportSection]:
    """Yield a section for each distinct layer, starting with `layer`. Past a limit, they have text but no figure."""
    asked, whole = batch.layer(layer), (0, batch.layout.length)
    for count, distinct in enumerate(dict.fromkeys([asked, *batch.distinct_layers])):
        name = _name_layers(batch, distinct) if len(batch.distinct_layers) > 1 else f"layer {layer}"
        title = f"Applied mask, {name}"
        hint = f"{mask_basis(distinct)} It allows {pluralize(distinct.mask.count(), 'pair')}."
        if count >= _MOST_PICTURES:
            yield ReportSection(title, f"{hint} `--layer {batch.distinct_layers[distinct]}` draws it.")
            continue
        size = _SMALLER
        if count == 0:
            size, hint = _SIZE, f"{hint} {MASK_HINT}"
        pane = mask_pane(batch.layout, distinct.mask, decoder_for(batch))
        yield ReportSection(title, hint, mask_picture([pane], whole, whole, size, size, by_segment=by_segment))


def _name_layers(batch: Batch, layer: Layer) -> str:
    """Name all the layers that are this one, with their numbers and their kind."""
    numbers = [number for number, other in enumerate(batch.layers) if other is layer]
    noun = "layers" if len(numbers) > 1 else "layer"
    return f"{noun} {format_numbers(numbers)} ({layer.name or layer.kind})"
