"""A report's masks: one for each distinct layer, with how it is known."""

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
    """The layer that was asked for comes first."""
    asked, whole = batch.layer(layer), (0, batch.layout.length)
    for count, own in enumerate(dict.fromkeys([asked, *batch.distinct_layers])):
        title = f"Applied mask, {_layers_like(batch, own) if len(batch.distinct_layers) > 1 else f'layer {layer}'}"
        model_config = f"{mask_basis(own)} It allows {pluralize(own.mask.count(), 'pair')}."
        if count >= _MOST_PICTURES:
            yield ReportSection(title, f"{model_config} `--layer {batch.distinct_layers[own]}` draws it.")
            continue
        pane, size = mask_pane(batch.layout, own.mask, decoder_for(batch)), _SMALLER if count else _SIZE
        picture = mask_picture([pane], whole, whole, size, size, by_segment=by_segment)
        yield ReportSection(title, model_config if count else f"{model_config} {MASK_HINT}", picture)


def _layers_like(batch: Batch, layer: Layer) -> str:
    numbers = [number for number, each in enumerate(batch.layers) if each is layer]
    kind = layer.name or layer.kind
    return f"layer{'s' * (len(numbers) > 1)} {format_numbers(numbers)} ({kind})"
