"""The Mask page: the map, its controls, and what a click explains."""

import html
from collections.abc import Callable

import streamlit as st

from seqviz.analysis.attention.explain import explain
from seqviz.core import limits
from seqviz.core.batch import Batch
from seqviz.core.layout import Layout
from seqviz.core.layout.items import Item, grids_of
from seqviz.core.layout.naming import describe_token, percent, pluralize
from seqviz.core.masks import Mask
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.masks.tiles import count_tiles
from seqviz.core.registry import ExtensionPoint
from seqviz.core.run_lengths import ints
from seqviz.figures.kit.frames import seen_figure
from seqviz.figures.kit.picture import Picture
from seqviz.figures.kit.ticks import Decode
from seqviz.figures.views.mask import mask_picture, with_selection, with_tiles, with_zeroed_values
from seqviz.figures.views.panes import mask_pane
from seqviz.figures.views.readers import with_readers
from seqviz.figures.views.words import decoder_for
from seqviz.formats.safe_writing import safetensors_bytes
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.layers import layer_picker, layers_panel
from seqviz.ui.widgets import choices
from seqviz.ui.widgets.navigation import jump_controls
from seqviz.ui.widgets.scales import scale_row
from seqviz.ui.widgets.viewer import live_chart

# Heights in pixels: of what stands above the map on this page, of the scale's switch, and of the smallest map.
_ABOVE_THE_MAP = 180
_SWITCH_HEIGHT = 36
_LEAST_HEIGHT = 440
_MOST_ITEMS = 3

QUERY_PANELS = ExtensionPoint[Callable[[Batch, Mask, int, int | None], bool]]("mask.query_panels")
"""Each takes the batch, its mask, the query and the key, and returns whether it drew what that query sees."""


def viewed_mask(batch: Batch) -> Mask:
    """Return the mask that the user chose to see: the one that the splits declare, or that the layer applies."""
    view = workspace().view
    return batch.declared_mask() if view.declared and not batch.traits.streams else batch.mask(view.layer)


def mask_map(batch: Batch, key: str, *, width: int, above: int = _ABOVE_THE_MAP, zeroed: bool = True) -> None:
    """Draw the zoomable mask.

    Args:
        batch: The open batch.
        key: The chart's widget key.
        width: The width to draw at until the browser has reported the real one.
        above: The height in pixels of what stands above the map, which gets the rest of the window.
        zeroed: Whether to mark the keys whose values the model sets to zero.
    """
    space, mask = workspace(), viewed_mask(batch)
    pane = space.memo(("pane", mask), lambda: mask_pane(batch.layout, mask, decoder_for(batch)))
    by_segment = scale_row(batch.layout)

    def draw(width: int, window_height: int) -> Picture:
        view = space.view
        height = max(_LEAST_HEIGHT, window_height - above - _SWITCH_HEIGHT)
        picture = mask_picture([pane], *view.spans(mask.length), width, height, by_segment=by_segment)
        picture = with_tiles(picture, mask) if view.tiles else with_readers(picture, batch.layout, mask)
        if zeroed and not view.declared and len(batch.zeroed[0]):
            picture = with_zeroed_values(picture, *batch.zeroed)
        return picture if view.query is None else with_selection(picture, view.query, view.key)

    live_chart(key, draw, width=width, on_click=lambda query, key, _: space.look(query=query, key=key))


@widgets.panel
def mask_panel(batch: Batch) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        zeroed = _controls(batch)
        jump_controls(batch.layout)
    left, right = st.columns([7, 4], gap="medium")
    with left:
        mask_map(batch, "mask", width=720, zeroed=zeroed)
    with right:
        mask = viewed_mask(batch)
        _sparsity(batch, mask)
        show_selection(batch, mask)
        if mask.rule and mask.rule.text:
            widgets.heading("This mask's rule")
            st.code(mask.rule.text, language="python", wrap_lines=True)
        layers_panel(batch)
        widgets.show_findings(batch.findings, "mask")
        _export_menu(batch, mask)


def _controls(batch: Batch) -> bool:
    """Draw the choice of mask, layer and overlays. Return whether to mark zeroed values."""
    space = workspace()
    # A recording's splits only name its streams, and declare no mask.
    has_declared_mask = not batch.traits.streams
    if has_declared_mask:
        which = "Declared" if space.view.declared else "Applied"
        st.segmented_control(
            "Mask",
            ["Applied", "Declared"],
            default=which,
            required=True,
            help="Declared is what the splits say. Applied is what the layer's kernel does.",
            **widgets.bound("which-mask", which, lambda chosen: space.look(declared=chosen == "Declared")),
        )
    if len(batch.layers) > 1:
        layer_picker(batch, disabled=space.view.declared and has_declared_mask)
    tiles = space.view.tiles
    st.toggle("128-token tiles", tiles, **widgets.bound("tiles", tiles, lambda on: space.look(tiles=on)))
    return bool(len(batch.zeroed[0]) and choices.toggle("Zeroed values", "zeroed", True))


def _sparsity(batch: Batch, mask: Mask) -> None:
    """Draw how many pairs the mask allows, and how many tiles a block-sparse kernel could skip."""
    allowed, pairs, view = mask.count(), mask.length**2, workspace().view
    kind = "attention" if view.declared else batch.layer(view.layer).kind
    if kind != "attention":
        widgets.show_figures({"Pairs that it can join": f"{allowed:,}", "Of all": percent(allowed, pairs)})
        st.caption(f"A {kind} layer has no attention mask. A cell is filled where it can carry the key to the query.")
        return
    tiles = workspace().memo(("tiles", mask), lambda: count_tiles(mask))
    widgets.show_figures(
        {
            "Allowed pairs": f"{allowed:,}",
            "True sparsity": percent(pairs - allowed, pairs),
            "Tile sparsity": percent(tiles.empty, tiles.total),
        }
    )
    notes = [f"Of {pluralize(tiles.total, 'tile')}, a kernel skips {tiles.empty:,} and masks {tiles.partial:,}."]
    applied, declared = batch.mask(view.layer).count(), batch.declared_mask().count()
    if applied < declared and not batch.traits.streams:
        notes.append(f"This layer applies {percent(applied, declared)} as many pairs as the splits declare.")
    st.caption(" ".join(notes))


def show_selection(batch: Batch, mask: Mask) -> None:
    """Explain the clicked pair, and draw what its query sees of each image or clip."""
    layout, view = batch.layout, workspace().view
    with st.container():
        if view.query is None:
            st.html('<p class="sv-verdict">Click a cell to learn whether its query sees its key, and why.</p>')
            return
        st.html(verdict_html(layout, mask, view.query, view.key, decoder_for(batch)))
        drawn = [draw(batch.as_packed, mask, view.query, view.key) for draw in QUERY_PANELS.contributions()]
        for item in _items_to_paint(layout, mask, view.query):
            query_sample = layout.segments.sample[layout.tokens(view.query).segment[0]]
            if any(drawn) and item.sample == query_sample:
                continue  # a system has drawn this sample in its own way
            widgets.heading(f"What it sees of sample {item.sample}'s {item.kind.label}")
            widgets.chart(
                seen_figure(layout, mask, item, view.query, view.key), f"seen-{item.starts[0]}", toolbar=False
            )


def verdict_html(layout: Layout, mask: Mask, query: int, key: int | None, decode: Decode | None = None) -> str:
    """Say whether the query sees the key and why, and how many keys it sees in all. `decode` adds their words."""

    def named(role: str, token: int) -> str:
        word = decode(ints([token]))[0] if decode else ""
        quoted = f"“<bdi>{html.escape(word)}</bdi>” " if word else ""
        return f"<span>{role} {token:,}</span> {quoted}{html.escape(describe_token(layout, token))}"

    seen = int(keys_per_query(mask, ints([query]))[0])
    lines = [named("Query", query)]
    css_class = ""
    if key is not None:
        verdict = explain(layout, mask, query, key)
        if verdict.leak:
            answer, css_class = "Leak: it sees the key", "sv-error"
        elif verdict.allowed:
            answer, css_class = "It sees the key", "sv-yes"
        else:
            answer = "It does not see the key"
        lines.append(named("Key", key))
        lines.append(f"<b>{answer}</b>, because {html.escape(verdict.reason)}.")
    lines.append(f"<span>In all, it sees {pluralize(seen, 'key')}.</span>")
    return f'<p class="sv-verdict {css_class}">{"<br>".join(lines)}</p>'


def _items_to_paint(layout: Layout, mask: Mask, query: int) -> list[Item]:
    """Return the images and clips of the query's sample, then those of any other sample that it sees."""
    blocks = mask.blocks.within(query, query + 1, 0, mask.length)
    first_keys = blocks.k0[blocks.areas > 0][:64]
    samples = layout.segments.sample[layout.tokens([query, *first_keys]).segment]
    items = [item for sample in dict.fromkeys(samples.tolist()) for item in grids_of(layout, sample)]
    holding_query = [item for item in items if item.place_of(query) is not None]
    return list(dict.fromkeys(holding_query + items))[:_MOST_ITEMS]


def _export_menu(batch: Batch, mask: Mask) -> None:
    """Draw the downloads that hand the mask to torch."""

    def tensors() -> bytes:
        return safetensors_bytes(mask.block_mask_tensors())

    stem, longest = widgets.file_stem(batch.name), limits.BLOCK_MASK_TILES * 128
    with st.popover("Hand this mask to torch", icon=":material/output:"):
        st.code("block_mask = seqviz.pack(config).mask(layer).to_block_mask()", language="python")
        widgets.download("BlockMask tensors", tensors, f"{stem}-block-mask.safetensors", disabled=mask.length > longest)
        if mask.length > longest:
            st.caption(f"A BlockMask grows with the square of its tiles, so it is offered up to {longest:,} tokens.")
        widgets.download("mask_mod as Python", mask.mask_mod_source, "mask_mod.py")
