"""Side tensors.

Tensors that go beside the ids, and what a model makes of them.
"""

from collections.abc import Iterator

import numpy as np

from seqviz.checks.case import Case, LackingError
from seqviz.checks.conversation import Conversation, counts_in
from seqviz.checks.expecting import expected_objective
from seqviz.checks.rule import Hit, invariant, rule
from seqviz.core.expectation import Objective
from seqviz.core.layout import Modality
from seqviz.core.run_lengths import Ints, expand_runs, ints, offsets, run_starts, runs_to_flags, true_runs
from seqviz.formats.dumps.architectures import known_architecture
from seqviz.formats.dumps.fields import DumpField
from seqviz.formats.dumps.keys import SIDE_KEYS, TOKEN_TYPE_KEYS, UNUSED

# In these, `token_type_ids` marks images. Elsewhere it marks sentences, or a prefix.
_TYPES_MARK_IMAGES = ("gemma3", "gemma4", "shieldgemma2")
_PER_TOKEN = (Objective.NEXT_TOKEN, Objective.MASKED_TOKEN, Objective.TOKEN_CLASSES)


def _side_tensors(case: Case) -> dict[str, DumpField]:
    """Find the side tensors by name. Rows that were joined from several keys have none that goes with them whole."""
    fields, ids = case.inputs.dump.fields, case.roles.get("input_ids")
    if ids is None or ids.key not in fields or "response_mask" in case.roles:
        return {}
    keys = {name: ids.key[: ids.key.rfind(".") + 1] + name for name in SIDE_KEYS}
    return {
        name: fields[key] for name, key in keys.items() if key in fields and case.model_config.keys.get(key) != UNUSED
    }


@invariant("side-tensor-misaligned", topic="layout", trusts=("padding",), about=("input_ids",))
def side_tensor_misaligned(case: Case) -> Iterator[Hit]:
    """Token types or a loss mask have another shape than the ids, or the types mark other tokens than the
    placeholders.

    Needs: `image_token_id`, to compare the types with the placeholders.
    """
    view, tensors = case.view, _side_tensors(case)
    lens, labels = np.diff(view.row_edges), case.roles.get("labels")
    # A decoder's labels have a length of their own, but as many rows.
    shape = labels.values.shape if labels and view.targets is None else ()
    has_other_rows = len(shape) == 2 and shape[0] != len(lens) and labels and labels.size != len(lens)
    if labels and view.targets is None and (has_other_rows or expected_objective(case).value in _PER_TOKEN):
        tensors |= {"labels": labels}
    case.only_with("other tensors with a value for each token", tensors and not view.splits)
    for name, field in tensors.items():
        shape = field.values.shape
        field_lens = (
            field.lens if field.lens is not None else np.full(int(np.prod(shape[:-1])), shape[-1] if shape else 1)
        )
        is_flat = field.values.size == view.length and 1 in (len(field_lens), len(lens))
        if (
            np.array_equal(field_lens, lens)
            or is_flat
            or ("row_offsets" in case.roles and field.values.size == view.length)
        ):
            if name in TOKEN_TYPE_KEYS:
                yield from _misplaced_types(case, name, field)
        # A mask may also go with a decoder's labels, or have one value for each row.
        elif name in (*TOKEN_TYPE_KEYS, "labels") or not (
            field.values.size == len(lens) or (labels and labels.size == field.size)
        ):
            row, column = expand_runs(lens)
            missing = (column >= np.append(field_lens, np.zeros(len(lens)))[row]) & ~view.padding
            given = f"is {list(shape)}" if field.lens is None else "has rows of other lengths"
            yield Hit(
                missing if missing.any() else None,
                f"{field.key} {given}, but the ids are [{len(lens)}, {lens.max()}]. The model refuses it, or "
                "broadcasts it, so that one token's value is used for another.",
                "Give it for every sample, and pad, truncate and pack it along with the ids.",
            )


def _misplaced_types(case: Case, name: str, field: DumpField) -> Iterator[Hit]:
    """Compare the token types that mark images with the placeholders among the ids."""
    view, model_config = case.view, case.model_config
    typed, model = (field.values.ravel() != 0) & ~view.padding, model_config.model_type
    if name == "token_type_ids" and model and not model.startswith(_TYPES_MARK_IMAGES):
        return
    known = [
        token_id for token_id in (model_config.image_token_id, model_config.video_token_id) if token_id is not None
    ]
    if not known:
        if typed.any() and (model or name != "token_type_ids"):
            raise LackingError("image_token_id")
        return
    placeholders = np.isin(case.ids, known) & ~view.padding
    if name == "token_type_ids" and not model and (field.values != 0).sum() != placeholders.sum():
        raise LackingError("model_type")
    # Some processors also mark the tokens around an image, so only a mark that is far from any is wrong by itself.
    start, stop = true_runs((field.values.ravel() == 1) & ~view.padding)
    astray = counts_in(placeholders, start, stop) == 0
    untyped = placeholders & ~typed
    beside = typed & ~placeholders & (field.values.ravel() == 1) & view.in_rows(view.rows_with(untyped))
    yield Hit(
        untyped | beside | runs_to_flags(start[astray], stop[astray], view.length),
        lambda at: (
            f"{field.key} and the ids disagree on whether {at} is part of an image. The model builds its mask or its "
            "positions for the wrong tokens."
        ),
        "Pad it on the same side as the ids, and truncate and pack it along with them.",
    )


def _images(case: Case) -> tuple[Ints, Ints]:
    """Return the images' starts and stops, in order. A video is one item, though text may stand between its frames."""
    view = case.view
    media = [medium for medium in view.media if medium.kind.modality is Modality.VISION and len(medium.indexes)]
    if not media and case.roles and (types := _side_tensors(case).get("token_type_ids")) and types.size == view.length:
        return true_runs((types.values.ravel() == 1) & ~view.padding, view.document)
    edges = [(medium.indexes, offsets(medium.sizes[medium.sizes > 0])) for medium in media]
    start = np.concatenate([ints([]), *(indexes[item_edges[:-1]] for indexes, item_edges in edges)])
    stop = np.concatenate([ints([]), *(indexes[item_edges[1:] - 1] + 1 for indexes, item_edges in edges)])
    return np.sort(start), np.sort(stop)


@rule(
    "image-attends-later-image",
    topic="mask",
    explains="mask-differs",
    trusts=("mask",),
    unless=("side-tensor-misaligned",),
)
def image_attends_later_image(case: Case) -> Iterator[Hit]:
    """One image reads a later image, outside a bidirectional prefix.

    Needs: A 4D mask, or a measured one
    """
    case.only_with("a mask that is not specified", not case.is_specified)
    view = Conversation.of(case).view
    layers = [layer for layer in case.batch.distinct_layers if layer.basis != "assumed" and layer.kind == "attention"]
    case.only_with("a 4D attention_mask", layers)
    start, stop = _images(case)
    keys = case.inputs.dump.fields if case.roles and case.model_config.image_token_id is None else ()
    if not len(start) and any("pixel_values" in key or "grid_thw" in key for key in keys):
        raise LackingError("image_token_id")
    case.only_with("images", len(start))
    reading = np.zeros(len(start), dtype=bool)
    for images in np.split(np.arange(len(start)), run_starts(view.document[start])[1:]):
        # Each image, then the text that follows it.
        edges = np.append(np.stack([start[images], stop[images]], axis=1), min(stop[images[-1]] + 1, view.length))
        edges = np.maximum.accumulate(edges)
        for layer in layers if len(images) > 1 else ():
            ahead = np.triu(layer.mask.counts(edges, edges), 1)[::2]
            # In a prefix that sees all of itself, an image reads later text too.
            reading[images] |= ahead[:, ::2].any(axis=1) & ~ahead[:, 1::2].any(axis=1)
    yield Hit(
        runs_to_flags(start[reading], stop[reading], view.length),
        lambda at: (
            f"The image at token {at.token:,} reads a later image. The text between them then learns from a picture "
            "that it has not been shown yet, as it never can at inference."
        ),
        "Let image tokens see each other only within one image: compare their images' numbers, not their token types.",
    )


@rule("empty-segment", "warning", topic="layout", trusts=("samples",), about=("cu_seqlens",))
def empty_segment(case: Case) -> Iterator[Hit]:
    """`cu_seqlens` repeats an offset, in a model that has convolution or recurrent layers.

    Needs: `layer_types` or `model_type`.
    """
    given, model_config = case.offsets, case.model_config
    if given is None or not given.sound:
        return
    empty = np.flatnonzero((np.diff(given.given) == 0) & (np.diff(given.owner) == 0))
    has_state = any(layer.kind in ("recurrent", "convolution") for layer in case.batch.distinct_layers)
    if len(empty) and not has_state:
        if not model_config.layer_types and not known_architecture(model_config.model_type):
            raise LackingError("layer_types")
    elif len(empty):
        yield Hit(
            given.token_at(empty) if len(case.view.row_edges) > 2 else None,
            f"{given.key} repeats {given.given[empty[0]]:,}, which makes an empty segment. Attention passes over it, "
            "but this model also has convolution or recurrent layers, whose kernels may fail on it or mix up states.",
            "Add a segment for padding only where there is some, and drop repeated offsets.",
        )
