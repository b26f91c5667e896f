"""A step of speculative decoding from its config."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from seqviz.core import limits
from seqviz.core.batch import Batch, PackContext, Traits, split_fields
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout import Document, Finding, Kind, Modality, Mode, Placement, Segment, Split, build_layout
from seqviz.core.layout.findings import span_tokens
from seqviz.core.layout.naming import pluralize
from seqviz.core.layout.parts import Ids
from seqviz.core.run_lengths import Bools, ints
from seqviz.systems.speculative.offsets import FlatOffsets
from seqviz.systems.speculative.schema import Options, Schema, Supplied

if TYPE_CHECKING:
    import torch

PROMPT = Kind(Modality.TEXT, "prompt", "token", role="prompt")
ACCEPTED = Kind(Modality.TEXT, "last accepted token", role="accepted")
DRAFT = Kind(Modality.TEXT, "draft", "token", role="draft")

_LARGEST_OFFSET = 2**31 - 1


class ServingRequest(NamedTuple):
    ids: Ids  # a prompt, or a draft row; none for an idle request
    prefill: bool
    cached: int = 0
    repeat: int = 1


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SpeculativeBatch(Batch):
    """The layout is the flat stream that the lengths give. A request is a sample, and an idle one has no tokens."""

    system: str = "speculative"
    traits: Traits = field(default=Traits(resumes=True))
    prefill: Bools
    stream: FlatOffsets
    supplied: FlatOffsets | None = None  # only where the supplied values contradict the lengths

    def phase(self, request: int) -> str:
        """prefill, decode or idle."""
        return self.layout.splits.name[request]

    def tensors(self) -> dict[str, "torch.Tensor"]:
        import torch

        from seqviz.core.devices import resolve_device
        from seqviz.core.layout.tensors import Expander
        from seqviz.systems.speculative.tensors import offset_tensors

        device = resolve_device(self.context.device)
        expander, lens = Expander(self.layout, device), self.stream.seq_lens
        inputs = {"seq_lens": lens, "seq_lens_encoder": lens * self.prefill, "cum_offsets": self.stream.cum_offsets}
        return {
            "x_remove_padding": expander.ids(np.arange(len(self.layout.segments))),
            "position_ids": expander.positions()[0],
            **vars(offset_tensors(self.stream, device)),
            **{name: torch.tensor(array, dtype=torch.int32, device=device) for name, array in inputs.items()},
        }

    def to_dict(self) -> dict[str, Any]:
        scalars = {"max_seq_len": self.stream.max_seq_len, "token_num": self.stream.token_num}
        result = split_fields(self.layout) | scalars | {name: each.tolist() for name, each in self.tensors().items()}
        result["supplied"] = self.supplied and {
            "cum_offsets": self.supplied.cum_offsets.tolist(),
            "token_num": self.supplied.token_num,
            "cu_seqlens_q": self.supplied.cu_seqlens.tolist(),
            "holes": np.transpose(self.supplied.holes).tolist(),
            "lost_tokens": self.supplied.lost_count,
        }
        return result

    def side_outputs(self) -> dict[str, "torch.Tensor"]:
        return self.tensors()

    def metadata(self) -> dict[str, str]:
        scalars = {"max_seq_len": str(self.stream.max_seq_len), "token_num": str(self.stream.token_num)}
        return super().metadata() | scalars


def pack(spec: Schema, context: PackContext) -> SpeculativeBatch:
    requests = []
    for number, request in enumerate(spec.samples):
        with error_location(f"samples[{number}]"):
            ids = request.text.token_ids(context.tokenizer)
        requests.append(ServingRequest(ids, request.prefill is not None, request.cached, request.repeat))
    if problems := list(_too_long(requests, spec.options)):
        raise SeqvizError(problems)
    max_seq_len = spec.options.max_seq_len or max(len(request.ids) for request in requests)
    batch = speculative_batch(requests, max_seq_len, context)
    supplied = _supplied(batch.stream, spec.supplied)
    if difference := supplied.first_difference():
        return replace(batch, supplied=supplied, findings=(_mismatch(supplied, *difference),))
    return batch


def speculative_batch(requests: Sequence[ServingRequest], max_seq_len: int, context: PackContext) -> SpeculativeBatch:
    layout = build_layout([_document(request) for request in requests])
    require_int32(len(layout.document_lens), max_seq_len)
    prefill = np.repeat([request.prefill for request in requests], [request.repeat for request in requests])
    stream = FlatOffsets.derived(layout.document_lens, max_seq_len)
    return SpeculativeBatch(layout=layout, context=context, prefill=prefill, stream=stream)


def require_int32(requests: int, max_seq_len: int) -> None:
    remedy = "The offsets are int32; use fewer requests or a smaller max_seq_len."
    limits.require_within(requests * max_seq_len, _LARGEST_OFFSET, "slots in the padded grid", remedy)


def _document(request: ServingRequest) -> Document:
    ids, cached = request.ids, request.cached
    parts = [(PROMPT, ids, cached)] if request.prefill else [(ACCEPTED, ids[:1], cached), (DRAFT, ids[1:], cached + 1)]
    segments = [Segment(kind, len(own), Placement(position), ids=own) for kind, own, position in parts]
    name = "idle" if not len(ids) else "prefill" if request.prefill else "decode"
    return Document([Split(Mode.CAUSAL, segments, name)], request.repeat)


def _too_long(requests: Sequence[ServingRequest], options: Options) -> Iterator[str]:
    for number, request in enumerate(requests):
        for name in ("max_seq_len",) if request.prefill else ("max_seq_len", "draft_width"):
            if (most := getattr(options, name)) and len(request.ids) > most:
                yield (
                    f"samples[{number}].{'prefill' if request.prefill else 'decode'}: {len(request.ids):,} tokens do "
                    f"not fit in a {name} of {most:,}. Shorten the request, or raise options.{name}."
                )


def _supplied(stream: FlatOffsets, supplied: Supplied) -> FlatOffsets:
    if supplied.cum_offsets is not None:
        if (given := len(supplied.cum_offsets)) != (count := len(stream.seq_lens)):
            raise SeqvizError(
                f"supplied.cum_offsets: there are {given:,} for {pluralize(count, 'request')}. Give one for each "
                "request, idle and repeated ones included."
            )
        stream = replace(stream, cum_offsets=ints(supplied.cum_offsets))
    return stream if supplied.token_num is None else replace(stream, token_num=supplied.token_num)


def _mismatch(supplied: FlatOffsets, difference: str, token: int) -> Finding:
    effects = [
        f"leave {pluralize(supplied.hole_count, 'slot')} unwritten, passing for request 0" * bool(supplied.hole_count),
        f"lose {pluralize(supplied.lost_count, 'token')}" * bool(supplied.lost_count),
    ]
    effect = ", and ".join(filter(None, effects)) or "give wrong boundaries"
    length = int(supplied.seq_lens.sum())
    return Finding(
        "offsets-disagree-with-lengths",
        "error",
        f"The supplied {difference}. The operator would {effect}.",
        "Derive cum_offsets and token_num from seq_lens.",
        tokens=span_tokens(min(token, length - 1), length),
        topic="layout",
    )
