"""A dump as a batch, so that every view works on it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz import limits
from seqviz.attention.runtime import IMPLEMENTATIONS, Media, Runtime
from seqviz.config.schema import Attention, Model
from seqviz.errors import SeqvizError, at
from seqviz.inputs.dumps.boundaries import marked
from seqviz.inputs.dumps.facts import Facts, facts_of, misspelt, stated
from seqviz.inputs.dumps.fields import VERSION_KEY, Dump, dump_of
from seqviz.inputs.dumps.keys import Reading, read_keys
from seqviz.inputs.dumps.layout import has_grids, layout_of, split_table
from seqviz.inputs.dumps.media import audio_codes, clip_starts
from seqviz.inputs.dumps.packed import packed_tape
from seqviz.inputs.dumps.requests import requests_tape
from seqviz.inputs.dumps.rows import SHAPING, guessed_ids, rows_tape
from seqviz.inputs.dumps.tape import IMAGE, Stream, Tape
from seqviz.inputs.dumps.writing import as_metadata, parts_of
from seqviz.layout import Finding, Kind, Layout, Modality, Mode
from seqviz.layout.parts import IGNORE
from seqviz.layout.table import NO_ID
from seqviz.masks import Blocks, Mask, Reason
from seqviz.masks.splits import split_blocks
from seqviz.packers.batch import Batch, Context, configured_runtime
from seqviz.runs import Ints, changes, locate, offsets
from seqviz.saving import safetensors_bytes

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class DumpBatch(Batch):
    reading: Reading
    tape: Tape | None  # None where there are only audio codes
    corrections: Mapping[str, Any] = field(default_factory=dict)  # the context that the user added to the file's

    def corrected(self, corrections: Mapping[str, Any]) -> "DumpBatch":
        """The same dump, read with this context in place of the user's earlier one."""
        return replace(dump_batch(self.reading.dump, corrections, self.context), name=self.name)

    def mask(self, layer: int = 0) -> Mask:
        usual = super().mask(layer)
        return usual if self._applied is None else self._applied

    @cached_property
    def _applied(self) -> Mask | None:
        if self.tape is None or (blocks := _applied_blocks(self.tape)) is None:
            return None
        length = self.layout.length
        audio = self.declared_mask().blocks.within(self.tape.length, length, self.tape.length, length)
        return Mask(length, Blocks.join(blocks, audio))

    def tensors(self) -> dict[str, "torch.Tensor"]:
        return {key: tensor.to(self.context.device) for key, tensor in parts_of(self.reading)[0].items()}

    def metadata(self) -> dict[str, str]:
        return as_metadata(parts_of(self.reading)[1])


def dump_of_batch(batch: Batch) -> Dump:
    """What `seqviz pack -o` would write, with the config's facts as its context."""
    if isinstance(batch, DumpBatch):
        return replace(batch.reading.dump, context=batch.reading.facts.model_dump(exclude_defaults=True))
    plain = {key: json.loads(text) for key, text in batch.metadata().items()}
    return dump_of({**plain, **batch.tensors(), "context": configured_facts(batch)}, batch.name)


def tensor_file(batch: Batch) -> bytes:
    """A batch's tensors as safetensors. The config's facts go with them, so that they open with the same mask."""
    metadata = batch.metadata()
    if VERSION_KEY in metadata and not isinstance(batch, DumpBatch):
        metadata |= as_metadata({"context": configured_facts(batch)})
    return safetensors_bytes(batch.tensors(), metadata)


def configured_facts(batch: Batch) -> dict[str, Any]:
    spec = batch.config.spec if batch.config else None
    parts = [getattr(spec, name, {}) for name in ("options", "special_tokens", "attention")]
    given = {name: value for part in parts for name, value in dict(part).items()}
    return stated(given | {"attn_implementation": given.get("implementation")})


def reading_of(dump: Dump, corrections: Mapping[str, Any]) -> Reading:
    # A fact may also stand beside the tensors, as formats without maps need.
    loose = {
        name: each.plain()
        for key, each in dump.fields.items()
        if stated({(name := key.removeprefix("context.")): None}) and name not in ("keys", "natten_parameter_list")
    }
    return read_keys(dump, facts_of(loose, dump.context, corrections))


def tape_of(reading: Reading) -> Tape | None:
    if reading.convention in ("cosmos", "bagel", "splits"):
        return packed_tape(reading)
    if reading.convention == "fastdeploy":
        return requests_tape(reading)
    return rows_tape(reading) if any(role in reading for role in SHAPING) else None


def dump_batch(dump: Dump, corrections: Mapping[str, Any] | None = None, context: Context | None = None) -> DumpBatch:
    corrections = corrections or {}
    with at(dump.name), np.errstate(all="ignore"):
        reading = reading_of(dump, corrections)
        findings = list(_misspellings({**dump.context, **corrections}, reading.facts))
        tape, codes = tape_of(reading), audio_codes(reading)
        if tape is None and not codes:
            reading, finding = _with_guessed_ids(reading)
            tape, findings = rows_tape(reading), [*findings, finding]
        if tape:
            _require_few_gaps(tape)
        layout = layout_of(_with_audio(reading, tape, codes))
        runtime, more = _cosmos_runtime(reading, tape, layout) if tape else (None, ())
    return DumpBatch(
        layout=layout,
        name=dump.title or dump.name,
        description=dump.description,
        model=Model(num_layers=len(runtime.windows)) if runtime else Model(),
        findings=(*findings, *more),
        runtime=runtime,
        context=context or Context(),
        reading=reading,
        tape=tape,
        corrections=corrections,
    )


def _misspellings(context: Mapping[str, Any], facts: Facts) -> Iterator[Finding]:
    for key, near in misspelt(context, facts).items():
        yield Finding("context-key-unknown", "note", f"The context's `{key}` is not used.", f"Did you mean `{near}`?")


def _with_guessed_ids(reading: Reading) -> tuple[Reading, Finding]:
    if (key := guessed_ids(reading)) is None:
        found = ", ".join(key[:40] for key in list(reading.dump.fields)[:8]) or "none"
        raise SeqvizError(
            f"there is no batch here (its keys: {found}). A dump has `input_ids`, `tokens`, `sample_lens`, "
            "`audio_out_ids` or `seq_lens`; name other keys under `keys` in its context."
        )
    return replace(reading, roles={**reading.roles, "input_ids": reading.dump.fields[key]}), Finding(
        "keys-unknown",
        "warning",
        f"No key is one that seqviz knows, so `{key}` is taken as the token ids, and little else is checked.",
        "Give each key its role: on Home, or under `keys` in the context.",
    )


def _require_few_gaps(tape: Tape) -> None:
    """A document with n gaps of padding takes n² blocks to draw."""
    gaps = changes(tape.padding)
    opens = np.flatnonzero(tape.opens if tape.reach is None else tape.reach.opens)
    blocks = (np.bincount(locate(opens, gaps[tape.padding[gaps]])).astype(float) ** 2).sum()
    limits.require_within(int(blocks), limits.SEGMENTS, "blocks between gaps of padding", "Save fewer or shorter rows.")


def _applied_blocks(tape: Tape) -> Blocks | None:
    """None where attention does just what the splits declare."""
    if tape.full_mask:
        return tape.full_mask.blocks()
    if (reach := tape.reach) is None:
        return None
    hidden = tape.padding if tape.key_mask is None else ~tape.key_mask.kept | (tape.padding & ~tape.masked)
    if reach.unreached is not None:
        hidden = hidden | reach.unreached
    if (hidden == tape.padding).all() and (reach.opens == tape.opens).all():
        return None
    lens, modes = split_table(replace(tape, padding=hidden), reach.opens)
    blocks = split_blocks(np.diff(np.flatnonzero(reach.opens), append=tape.length), lens, modes)
    return replace(blocks, reason=np.full(len(blocks), Reason.GIVEN))


def _with_audio(reading: Reading, tape: Tape | None, codes: Mapping[str, Ints]) -> Tape:
    """Each stream of codes is drawn as one more row, with a token for each step and a sample for each clip."""
    for role, own in codes.items():
        before, steps = tape.length if tape else 0, own.shape[1]
        starts = clip_starts(reading, role, own)
        shapes = np.ones((len(starts), 3), dtype=np.int64)
        shapes[:, 0] = np.diff(starts, append=steps)
        kind = Kind(Modality.SOUND, role.removesuffix("_ids").replace("_", " "), "step")
        reading.note(role, f"{len(own)} codebooks; drawn as row {len(tape.row_edges) - 1 if tape else 0}")

        def joined(name: str, fill: Any, added: Any) -> Any:
            head = getattr(tape, name, None)  # noqa: B023
            return np.append(np.full(before, fill) if head is None else head, np.broadcast_to(added, steps))  # noqa: B023

        tape = Tape(
            row_edges=np.append(tape.row_edges if tape else 0, before + steps),
            opens=joined("opens", False, marked(starts, steps)),
            padding=joined("padding", False, False),
            ids=joined("ids", NO_ID, own[0]),
            targets=joined("targets", IGNORE, IGNORE),
            streams=(*(tape.streams if tape else ()), Stream(kind, before + np.arange(steps), shapes)),
        )
    assert tape
    return tape


def _cosmos_runtime(reading: Reading, tape: Tape, layout: Layout) -> tuple[Runtime | None, tuple[Finding, ...]]:
    """What the network would apply, where the pack is whole enough to tell."""
    vision = [stream for stream in tape.streams if stream.kind is IMAGE]
    if reading.convention != "cosmos" or tape.reach or tape.full_mask or not all(has_grids(tape, s) for s in vision):
        return None, ()
    if any(reading[role].whole.sum() != tape.length for role in ("sample_lens", "split_lens") if role in reading):
        return None, ()
    facts, slots = reading.facts, max(0, reading.number("num_action_tokens_per_supertoken") or 0)
    shapes = vision[0].shapes.tolist() if vision and vision[0].shapes is not None else []
    media = Media(
        shapes=[(frames, height, width) for frames, height, width in shapes],
        temporal_causal=bool(shapes and (slots or facts.video_temporal_causal)),
        action_slots=min(slots, tape.length),
        null_actions=bool(reading.number("null_action_supertokens")),
    )
    named: Any = facts.attn_implementation if facts.attn_implementation in IMPLEMENTATIONS else None
    attention = Attention(
        implementation=named, natten_parameter_list=facts.natten_parameter_list, cp_world_size=facts.cp_size or 1
    )
    try:
        if media.temporal_causal:
            _require_supertokens(layout, media, vision[0])
        return configured_runtime(layout, media, attention, Model())
    except SeqvizError as error:
        message = "Cosmos's attention would refuse or misread this pack, so the declared mask is drawn."
        return None, (Finding("attention-refuses", "error", message, str(error), topic="mask"),)


def _require_supertokens(layout: Layout, media: Media, vision: Stream) -> None:
    splits = layout.splits
    split = locate(splits.start, vision.indexes[offsets(vision.sizes)[:-1]])
    room = (splits.mode[split] == Mode.FULL) & (media.frames * media.frame_sizes <= splits.length[split])
    if not room.all() or len(np.unique(split)) < len(split):
        raise SeqvizError(
            f"Supertokens need one clip in each full split, with {media.action_slots} action slots before each frame. "
            "Give every sample actions, or none."
        )
