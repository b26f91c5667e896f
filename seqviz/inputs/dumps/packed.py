"""One sequence described by lists of lengths and indexes: Cosmos and BAGEL."""

from dataclasses import replace

import numpy as np

from seqviz.config.schema import SpecialTokens
from seqviz.errors import SeqvizError
from seqviz.inputs.dumps import bounds
from seqviz.inputs.dumps.attention import read_mask
from seqviz.inputs.dumps.boundaries import marked
from seqviz.inputs.dumps.fields import Array
from seqviz.inputs.dumps.keys import Reading
from seqviz.inputs.dumps.media import read_shapes
from seqviz.inputs.dumps.positions import read_positions
from seqviz.inputs.dumps.tape import IMAGE, Reach, Stream, Tape
from seqviz.layout import Kind, Modality, Mode
from seqviz.layout.parts import IGNORE
from seqviz.layout.table import NO_ID
from seqviz.packers.cosmos import segments as cosmos
from seqviz.runs import Ints, changes, ints, locate, offsets

VIT = Kind(Modality.VIT, "ViT image", grid=True)
COSMOS_STREAMS = {"vision": IMAGE, "action": cosmos.ACTION, "sound": cosmos.SOUND}
_MODES = {mode.label: mode for mode in Mode}


def packed_tape(reading: Reading) -> Tape:
    length = _length(reading)
    row_edges, sample_lens = ints([0, length]), lengths(reading, "sample_lens")
    edges = offsets([] if sample_lens is None else sample_lens)
    declared = marked(edges[edges < length], length)
    streams = _bagel_streams(reading, length) if reading.convention == "bagel" else _cosmos_streams(reading, length)
    tape = Tape(
        row_edges=row_edges,
        opens=declared,
        padding=np.zeros(length, dtype=bool),
        ids=scattered(reading, "text_ids", "text_indexes", np.full(length, NO_ID)),
        positions=read_positions(reading, row_edges),
        streams=streams,
        marks={} if sample_lens is None else {"sample_lens": declared},
        full_mask=read_mask(reading, row_edges, None)[1],
    )
    lens, modes = _splits(reading, tape)
    tape = _with_loss(reading, replace(tape, splits=(lens, modes), padding=np.repeat(modes == Mode.PADDING, lens)))
    if reading.convention == "cosmos":
        tape = replace(tape, parts=_cosmos_parts(reading, tape))
    if tape.positions and tape.ids is not None:
        # A text split that goes back to the pack's first position opens a sample, whatever sample_lens says.
        time, at = tape.positions.values[0], offsets(lens)[:-1][(lens > 0) & (modes == Mode.CAUSAL)]
        at = at[(at > 0) & (time[at] == time[0]) & (time[at - 1] > time[at]) & tape.is_text[at]]
        if not declared[at].all():
            tape = replace(tape, opens=declared | marked(at, length), reach=Reach(declared, "sample_lens"))
    return tape


def lengths(reading: Reading, role: str) -> Ints | None:
    if (values := reading.flat(role)) is None:
        return None
    if values.min(initial=0) < 0:
        raise SeqvizError(f"{reading[role].key}: {values.min()} is no length. Give none below 0.")
    bounds.require_tokens(values.sum(dtype=float))
    return values


def _length(reading: Reading) -> int:
    length = reading.number("sequence_length")
    if length is None and "position_ids" in reading and reading["position_ids"].values.ndim:
        length = reading["position_ids"].values.shape[-1]
    for role in ("sample_lens", "split_lens"):
        if length is None and (lens := lengths(reading, role)) is not None:
            length = int(lens.sum())
    if not length or length < 0:
        raise SeqvizError("this pack holds no tokens. It needs `sequence_length` or `sample_lens`, above 0.")
    bounds.require_tokens(length)
    return length


def _indexes(reading: Reading, role: str, length: int) -> Ints:
    """Ascending, and without those outside the pack, which are a finding."""
    indexes = reading.flat(role)
    return ints([]) if indexes is None else np.flatnonzero(marked(indexes[(indexes >= 0) & (indexes < length)], length))


def scattered(reading: Reading, role: str, at: str, result: Array) -> Array | None:
    """`result[indexes] = values`, as far as both lists go."""
    if role not in reading or (indexes := reading.flat(at)) is None:
        return None
    values = (reading[role].whole if result.dtype.kind == "i" else reading[role].values).ravel()[: len(indexes)]
    indexes = indexes[: len(values)]
    inside = (indexes >= 0) & (indexes < len(result))
    result[indexes[inside]] = values[inside]
    return result


def _splits(reading: Reading, tape: Tape) -> tuple[Ints, Ints]:
    """Made to cover the pack exactly. BAGEL's lists end in an entry for padding that is not in its tensors."""
    length, lens = tape.length, lengths(reading, "split_lens")
    media = ~tape.is_text
    if lens is None:
        if reading.convention == "bagel":  # an image's markers belong to its split
            media = media | np.roll(media, 1) | np.roll(media, -1)
        lens = np.diff(changes(media, tape.document), append=length)
    edges = np.minimum(offsets(lens), length)
    if "attn_modes" in reading and "split_lens" in reading:
        key, words = reading["attn_modes"].key, reading["attn_modes"].words
        if len(words) != len(lens):
            raise SeqvizError(f"{key}: there are {len(words):,} for {len(lens):,} splits. Give one mode per split.")
        if unknown := set(words) - _MODES.keys():
            raise SeqvizError(f"{key}: {min(unknown)[:40]!r} is no mode. Use causal, full or noise.")
        modes = ints([_MODES[word] for word in words])
    else:
        if "split_lens" in reading:
            reading.note("split_lens", "there are no attn_modes, so text is taken as causal and media as full")
        modes = np.where((np.diff(offsets(media)[edges]) > 0) | (lens == 0), Mode.FULL, Mode.CAUSAL)
    kept = (edges[:-1] < length) | ((offsets(lens)[1:] == length) & (modes != Mode.CAUSAL))
    lens, modes = np.diff(edges)[kept], modes[kept]
    if rest := length - int(lens.sum()):
        return np.append(lens, rest), np.append(modes, Mode.CAUSAL)
    return lens, modes


def _with_loss(reading: Reading, tape: Tape) -> Tape:
    length = tape.length
    targets = scattered(reading, "label_ids", "ce_loss_indexes", np.full(length, IGNORE))
    weights = scattered(reading, "ce_loss_weights", "ce_loss_indexes", np.ones(length))
    prefixes = [prefix for prefix in ("", "vision.", "action.", "sound.") if f"{prefix}mse_loss_indexes" in reading]
    denoised, timesteps = np.zeros(length, dtype=bool), np.full(length, np.nan)
    for prefix in prefixes:
        denoised[_indexes(reading, f"{prefix}mse_loss_indexes", length)] = True
        at = f"{prefix}mse_loss_indexes" if prefix else "vae_token_indexes"
        scattered(reading, f"{prefix}timesteps", at, timesteps)
    return replace(
        tape,
        targets=None if targets is None else np.where(targets < 0, IGNORE, targets),
        weights=None if weights is None else np.nan_to_num(weights),
        denoised=denoised if prefixes else None,
        timesteps=np.where(denoised & np.isfinite(timesteps), timesteps, np.nan) if prefixes else None,
    )


def _cosmos_streams(reading: Reading, length: int) -> tuple[Stream, ...]:
    streams = []
    for name, kind in COSMOS_STREAMS.items():
        if f"{name}.sequence_indexes" in reading:
            role = f"{name}.token_shapes"
            steps = role in reading and name != "vision" and reading[role].values.shape[1:] != (3,)
            shapes = read_shapes(reading, role, 1 if steps else 3)
            if shapes is not None and steps:
                shapes = np.pad(shapes, ((0, 0), (0, 2)), constant_values=1)
            key = reading[role].key if role in reading else ""
            streams.append(Stream(kind, _indexes(reading, f"{name}.sequence_indexes", length), shapes, key))
    return tuple(streams)


def _cosmos_parts(reading: Reading, tape: Tape) -> tuple[tuple[Kind, Ints], ...]:
    """The tokens that the Cosmos packer names, so that Compare matches them."""
    parts, special = [], SpecialTokens()
    if tape.ids is not None:
        for kind, own in (
            (cosmos.EOS, reading.facts.eos_token_id or (special.eos_token_id,)),
            (cosmos.OPENING, (special.start_of_generation,)),
            (cosmos.CLOSING, (special.end_of_generation,)),
        ):
            parts.append((kind, np.flatnonzero(np.isin(tape.ids, own) & ~tape.scored)))
        if (bos := reading.facts.bos_token_id) is not None:
            parts.append((cosmos.BOS, np.flatnonzero(tape.opens & (tape.ids == bos))))
    slots = reading.number("num_action_tokens_per_supertoken")
    for stream in tape.streams:
        if stream.kind is cosmos.ACTION and slots and reading.number("null_action_supertokens"):
            parts.append((cosmos.NULL_SLOT, stream.indexes[stream.places[1] < slots]))
    return tuple(parts)


def _bagel_streams(reading: Reading, length: int) -> tuple[Stream, ...]:
    streams = []
    for kind, role, patch_ids, shapes_role in (
        (VIT, "vit_token_indexes", "vit_position_ids", "vit_token_seqlens"),
        (IMAGE._replace(label="VAE image"), "vae_token_indexes", "latent_position_ids", "patchified_vae_latent_shapes"),
    ):
        stream = Stream(kind, _indexes(reading, role, length))
        given = read_shapes(reading, shapes_role, 1 if kind is VIT else 2)
        sizes = stream.run_lens if given is None else given.prod(axis=1)
        width = _widths(reading.flat(patch_ids), sizes) if given is None or kind is VIT else given[:, 1]
        shapes = np.stack([np.ones_like(sizes), sizes // np.maximum(width, 1), width], axis=1)
        if len(shapes) or len(stream.indexes):
            streams.append(replace(stream, shapes=shapes, key="" if given is None else reading[shapes_role].key))
    return tuple(streams)


def _widths(patch_ids: Ints | None, sizes: Ints) -> Ints:
    """A line of patches ends where the flat 2D id leaps. An image with no such leap is drawn as one line."""
    width, edges = sizes.copy(), offsets(sizes)
    if patch_ids is not None and len(patch_ids) == edges[-1] > 0:
        step, at = np.diff(patch_ids, append=patch_ids[-1]), np.arange(len(patch_ids))
        item = locate(edges[:-1], at)
        leaps = step > step[edges[item]] + 1
        np.minimum.at(width, item[leaps], (at - edges[item])[leaps] + 1)
    return np.where(sizes % np.maximum(width, 1) == 0, width, sizes)
