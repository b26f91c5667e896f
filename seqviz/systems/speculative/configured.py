"""The batch of one speculative decoding step, and the packer that builds it from a `layout: speculative` config."""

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

_INT32_MAX = 2**31 - 1


class ServingRequest(NamedTuple):
    ids: Ids  # the prompt, or the last accepted token and the drafts. Empty for an idle request
    prefill: bool
    cached: int = 0  # the tokens already in the KV cache, which is where this step's positions start
    repeat: int = 1


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SpeculativeBatch(Batch):
    """One step, laid out as its flat stream. Each request is a sample, and an idle request's sample is empty."""

    system: str = "speculative"
    traits: Traits = field(default=Traits(resumes=True))
    prefill: Bools  # [requests]
    stream: FlatOffsets  # the correct offsets, derived from the lengths
    supplied: FlatOffsets | None = None  # the config's `supplied` offsets, only if they contradict the lengths

    def phase(self, request: int) -> str:
        """Return "prefill", "decode" or "idle"."""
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
        result = (
            split_fields(self.layout) | scalars | {name: tensor.tolist() for name, tensor in self.tensors().items()}
        )
        if self.supplied is None:
            return result | {"supplied": None}
        result["supplied"] = {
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
    if problems := list(_length_problems(requests, spec.options)):
        raise SeqvizError(problems)
    max_seq_len = spec.options.max_seq_len or max(len(request.ids) for request in requests)
    batch = speculative_batch(requests, max_seq_len, context)
    supplied = _with_supplied_values(batch.stream, spec.supplied)
    if difference := supplied.first_difference():
        return replace(batch, supplied=supplied, findings=(_mismatch_finding(supplied, *difference),))
    return batch


def speculative_batch(requests: Sequence[ServingRequest], max_seq_len: int, context: PackContext) -> SpeculativeBatch:
    layout = build_layout([_document(request) for request in requests])
    require_int32(len(layout.document_lens), max_seq_len)
    prefill = np.repeat([request.prefill for request in requests], [request.repeat for request in requests])
    stream = FlatOffsets.derived(layout.document_lens, max_seq_len)
    return SpeculativeBatch(layout=layout, context=context, prefill=prefill, stream=stream)


def require_int32(requests: int, max_seq_len: int) -> None:
    """Refuse a padded grid with more slots than int32 offsets can address."""
    remedy = "The offsets are int32; use fewer requests or a smaller max_seq_len."
    limits.require_within(requests * max_seq_len, _INT32_MAX, "slots in the padded grid", remedy)


def _document(request: ServingRequest) -> Document:
    ids, cached = request.ids, request.cached
    if request.prefill:
        phase = "prefill"
        segments = [Segment(PROMPT, len(ids), Placement(cached), ids=ids)]
    else:
        phase = "decode"
        accepted, drafts = ids[:1], ids[1:]
        segments = [
            Segment(ACCEPTED, len(accepted), Placement(cached), ids=accepted),
            Segment(DRAFT, len(drafts), Placement(cached + 1), ids=drafts),
        ]
    return Document([Split(Mode.CAUSAL, segments, phase if len(ids) else "idle")], request.repeat)


def _length_problems(requests: Sequence[ServingRequest], options: Options) -> Iterator[str]:
    for number, request in enumerate(requests):
        phase = "prefill" if request.prefill else "decode"
        widths = {"max_seq_len": options.max_seq_len}
        if not request.prefill:
            widths["draft_width"] = options.draft_width
        for option, width in widths.items():
            if width and len(request.ids) > width:
                yield (
                    f"samples[{number}].{phase}: {len(request.ids):,} tokens do not fit in a {option} of {width:,}. "
                    f"Shorten the request, or raise options.{option}."
                )


def _with_supplied_values(stream: FlatOffsets, supplied: Supplied) -> FlatOffsets:
    if supplied.cum_offsets is not None:
        given, count = len(supplied.cum_offsets), len(stream.seq_lens)
        if given != count:
            raise SeqvizError(
                f"supplied.cum_offsets: there are {given:,} for {pluralize(count, 'request')}. Give one for each "
                "request, idle and repeated ones included."
            )
        stream = replace(stream, cum_offsets=ints(supplied.cum_offsets))
    if supplied.token_num is not None:
        stream = replace(stream, token_num=supplied.token_num)
    return stream


def _mismatch_finding(supplied: FlatOffsets, difference: str, token: int) -> Finding:
    effects = []
    if supplied.hole_count:
        effects.append(f"leave {pluralize(supplied.hole_count, 'slot')} unwritten, passing for request 0")
    if supplied.lost_count:
        effects.append(f"lose {pluralize(supplied.lost_count, 'token')}")
    effect = ", and ".join(effects) or "give wrong boundaries"
    length = int(supplied.seq_lens.sum())
    return Finding(
        "offsets-disagree-with-lengths",
        "error",
        f"The supplied {difference}. The operator would {effect}.",
        "Derive cum_offsets and token_num from seq_lens.",
        tokens=span_tokens(min(token, length - 1), length),
        topic="layout",
    )
