"""Reading a pack: one sequence that is described by lists of lengths and indexes, as in Cosmos and BAGEL."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Mode
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.layout.parts import IGNORE
from seqviz.core.layout.table import NO_ID
from seqviz.core.layout.view import Media
from seqviz.core.run_lengths import Ints, indexes_to_flags, ints, offsets, run_starts
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.attention_mask import read_mask
from seqviz.formats.dumps.causes import LeakCause
from seqviz.formats.dumps.columns import DumpColumns, KernelSegments
from seqviz.formats.dumps.fields import Array
from seqviz.formats.dumps.keys import ConventionClues, DumpInputs, Roles
from seqviz.formats.dumps.positions import read_positions

_MODES = {mode.label: mode for mode in Mode}


PACK_ANCHORS = ("sample_lens", "split_lens")
PACK_ROLES: Roles = {
    **dict.fromkeys(("sequence_length", "sample_lens", "split_lens", "attn_modes"), ()),
    "attention_mask": ("block_mask", "mask_mod", "attn_mask"),
    **{role: (f"packed_{role}",) for role in ("position_ids", "text_ids", "text_indexes", "label_ids")},
    **dict.fromkeys(("ce_loss_indexes", "ce_loss_weights"), ()),
}


def is_pack(clues: ConventionClues) -> bool:
    return bool(clues.filling(PACK_ROLES).keys() & PACK_ANCHORS) and "input_ids" not in clues.names


def read_pack(
    inputs: DumpInputs, media_of: Callable[[DumpInputs, int], tuple[Media, ...]] | None = None
) -> DumpColumns:
    """Read the keys that Cosmos and BAGEL share. `media_of` finds a system's media, given the pack's length."""
    length = _length(inputs)
    row_edges, sample_lens = ints([0, length]), lengths(inputs, "sample_lens")
    declared = Boundaries.from_starts(offsets([] if sample_lens is None else sample_lens), length)
    columns = DumpColumns(
        row_edges=row_edges,
        boundaries=declared,
        padding=np.zeros(length, dtype=bool),
        ids=scatter_by_indexes(inputs, "text_ids", "text_indexes", np.full(length, NO_ID)),
        positions=read_positions(inputs, row_edges),
        media=media_of(inputs, length) if media_of else (),
        boundaries_by_role={} if sample_lens is None else {"sample_lens": declared},
        full_mask=read_mask(inputs, row_edges, None)[1],
    )
    lens, modes = _splits(inputs, columns)
    columns = _with_loss(inputs, replace(columns, splits=(lens, modes), padding=np.repeat(modes == Mode.PADDING, lens)))
    if columns.positions and columns.ids is not None:
        # A causal split whose text goes back to the pack's first position starts a sample, whatever sample_lens says.
        time = columns.positions.values[0]
        starts = offsets(lens)[:-1][(lens > 0) & (modes == Mode.CAUSAL)]
        goes_back = (starts > 0) & (time[starts] == time[0]) & (time[starts - 1] > time[starts])
        restarts = starts[goes_back & columns.is_text[starts]]
        if not declared.flags[restarts].all():
            columns = replace(
                columns,
                boundaries=declared.with_starts(restarts),
                kernel=KernelSegments(declared, LeakCause.SAMPLE_LENS),
            )
    return columns


def lengths(inputs: DumpInputs, role: str) -> Ints | None:
    """Read a list of lengths, or return None if no key fills the role."""
    if (values := inputs.flat(role)) is None:
        return None
    if values.min(initial=0) < 0:
        raise SeqvizError(f"{inputs[role].key}: {values.min()} is no length. Give none below 0.")
    bounds.require_tokens(values.sum(dtype=float))
    return values


def _length(inputs: DumpInputs) -> int:
    """Take the pack's length from `sequence_length`, else from its positions, else from its lists of lengths."""
    length = inputs.number("sequence_length")
    if length is None and "position_ids" in inputs and inputs["position_ids"].values.ndim:
        length = inputs["position_ids"].values.shape[-1]
    for role in ("sample_lens", "split_lens"):
        if length is None and (lens := lengths(inputs, role)) is not None:
            length = int(lens.sum())
    if not length or length < 0:
        raise SeqvizError("this pack holds no tokens. It needs `sequence_length` or `sample_lens`, above 0.")
    bounds.require_tokens(length)
    return length


def indexes_of(inputs: DumpInputs, role: str, length: int) -> Ints:
    """Read a list of token indexes, sorted and without repeats. Any outside the pack are left for a rule to report."""
    indexes = inputs.flat(role)
    if indexes is None:
        return ints([])
    inside = (indexes >= 0) & (indexes < length)
    return np.flatnonzero(indexes_to_flags(indexes[inside], length))


def scatter_by_indexes(inputs: DumpInputs, role: str, index_role: str, result: Array) -> Array | None:
    """Do `result[inputs[index_role]] = inputs[role]`, as far as both lists go. Return None if either is missing."""
    if role not in inputs or (indexes := inputs.flat(index_role)) is None:
        return None
    values = (inputs[role].whole if result.dtype.kind == "i" else inputs[role].values).ravel()[: len(indexes)]
    indexes = indexes[: len(values)]
    inside = (indexes >= 0) & (indexes < len(result))
    result[indexes[inside]] = values[inside]
    return result


def _splits(inputs: DumpInputs, columns: DumpColumns) -> tuple[Ints, Ints]:
    """Return the lengths and modes of the splits, cut or extended to cover the pack exactly.

    They need cutting because BAGEL's lists end in an entry for padding that is not in its tensors.
    """
    length, lens = columns.length, lengths(inputs, "split_lens")
    is_media = ~columns.is_text
    if lens is None:
        if inputs.traits.image_shares_position:  # an image's markers belong to its split
            is_media = is_media | np.roll(is_media, 1) | np.roll(is_media, -1)
        lens = np.diff(run_starts(is_media, columns.document), append=length)
    edges = np.minimum(offsets(lens), length)
    if "attn_modes" in inputs and "split_lens" in inputs:
        key, words = inputs["attn_modes"].key, inputs["attn_modes"].words
        if len(words) != len(lens):
            raise SeqvizError(f"{key}: there are {len(words):,} for {len(lens):,} splits. Give one mode per split.")
        if unknown := set(words) - _MODES.keys():
            raise SeqvizError(f"{key}: {min(unknown)[:40]!r} is no mode. Use causal, full or noise.")
        modes = ints([_MODES[word] for word in words])
    else:
        if "split_lens" in inputs:
            inputs.note("split_lens", "there are no attn_modes, so text is taken as causal and media as full")
        modes = np.where((np.diff(offsets(is_media)[edges]) > 0) | (lens == 0), Mode.FULL, Mode.CAUSAL)
    # An empty split at the very end stays, unless it is causal.
    kept = (edges[:-1] < length) | ((offsets(lens)[1:] == length) & (modes != Mode.CAUSAL))
    lens, modes = np.diff(edges)[kept], modes[kept]
    if rest := length - int(lens.sum()):
        return np.append(lens, rest), np.append(modes, Mode.CAUSAL)
    return lens, modes


def _with_loss(inputs: DumpInputs, columns: DumpColumns) -> DumpColumns:
    """Add the cross-entropy targets and weights, and each modality's denoised tokens with their timesteps."""
    length = columns.length
    targets = scatter_by_indexes(inputs, "label_ids", "ce_loss_indexes", np.full(length, IGNORE))
    weights = scatter_by_indexes(inputs, "ce_loss_weights", "ce_loss_indexes", np.ones(length))
    prefixes = [role.removesuffix("mse_loss_indexes") for role in inputs.roles if role.endswith("mse_loss_indexes")]
    denoised, timesteps = np.zeros(length, dtype=bool), np.full(length, np.nan)
    for prefix in prefixes:
        denoised[indexes_of(inputs, f"{prefix}mse_loss_indexes", length)] = True
        index_role = f"{prefix}mse_loss_indexes" if prefix else "vae_token_indexes"
        scatter_by_indexes(inputs, f"{prefix}timesteps", index_role, timesteps)
    return replace(
        columns,
        targets=None if targets is None else np.where(targets < 0, IGNORE, targets),
        weights=None if weights is None else np.nan_to_num(weights),
        denoised=denoised if prefixes else None,
        timesteps=np.where(denoised & np.isfinite(timesteps), timesteps, np.nan) if prefixes else None,
    )
