"""The one code path from samples to a layout."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from seqviz.errors import SeqvizError
from seqviz.layout import Document, Layout, Mode, Segment, Split, build_layout
from seqviz.layout.build import require_within_limits
from seqviz.runs import Ints, locate, offsets
from seqviz.systems.cosmos.attention.neighbourhoods import Shape
from seqviz.systems.cosmos.attention.runtime import VisionItems
from seqviz.systems.cosmos.packing.clocks import Clocks
from seqviz.systems.cosmos.packing.refusals import require_explicit_options, require_packable, require_weights_on_all
from seqviz.systems.cosmos.packing.samples import Sample, SlotCase, supertoken_case, token_shape
from seqviz.systems.cosmos.packing.segments import CLOSING, media_segments, text_split
from seqviz.systems.cosmos.schema import Options, SpecialTokens


@dataclass(frozen=True, eq=False)
class Pack:
    """A layout with what it was packed from. `samples` and `cases` list a repeated sample once."""

    layout: Layout
    options: Options
    samples: Sequence[Sample]
    cases: Sequence[SlotCase | None]  # None for a sample that is not packed as supertokens
    media: VisionItems

    @cached_property
    def first_samples(self) -> Ints:
        """The number in the pack of each entry's first copy."""
        return offsets([sample.repeat for sample in self.samples])[:-1]

    def entry_of(self, sample: int) -> int:
        return int(locate(self.first_samples, sample))

    def first_with(self, test: Callable[[Sample], object]) -> int | None:
        """The number in the pack of the first sample that passes."""
        return next((int(self.first_samples[n]) for n, sample in enumerate(self.samples) if test(sample)), None)


def pack_samples(samples: Sequence[Sample], options: Options, special: SpecialTokens) -> Pack:
    clocks = Clocks.of(options, any(sample.latents for sample in samples))
    if clocks.explicit:
        require_explicit_options(options)
    require_weights_on_all(samples)
    documents, problems = [], []
    cases: list[SlotCase | None] = []
    shapes: list[list[Shape]] = []
    if options.video_temporal_causal:
        _require_few_supertokens(samples, options.latent_patch_size)
    for number, sample in enumerate(samples):
        try:
            require_packable(sample, options, clocks.explicit)
            cases.append(
                supertoken_case(sample, clocks.tcf) if options.video_temporal_causal and sample.latents else None
            )
            shapes.append([token_shape(latent, options.latent_patch_size) for latent in sample.latents])
            documents.append(_document(sample, shapes[-1], cases[-1], options, special, clocks))
        except SeqvizError as error:
            problems += [f"samples[{number}]: {problem}" for problem in error.problems]
    if problems:
        raise SeqvizError(problems)
    case = _common_case(cases)
    layout = build_layout(
        documents,
        position_rows=3 if clocks.mrope else 1,
        float_positions=any(s.placement.rate for d in documents for split in d.splits for s in split.segments),
        next_token_labels=True,
    )
    media = VisionItems(
        shapes=[shape for sample, own in zip(samples, shapes, strict=True) for shape in own * sample.repeat],
        temporal_causal=options.video_temporal_causal,
        action_slots=0 if case is SlotCase.NO_SLOTS else clocks.tcf,
        null_actions=case.has_null_slots,
        views=_views(samples) if any(sample.has_cameras for sample in samples) else (),
        weights=[sample.weights for sample in samples if sample.weights for _ in range(sample.repeat)],
    )
    return Pack(layout, options, samples, cases, media)


def _views(samples: Sequence[Sample]) -> list[int]:
    return [count for each in samples for count in (each.views or (1,) * len(each.latents)) * each.repeat]


def _require_few_supertokens(samples: Sequence[Sample], patch: int) -> None:
    """They are laid out frame by frame, so the limits are held against them before that work begins."""
    clips = [(sample, token_shape(sample.latents[-1], patch)) for sample in samples if sample.latents]
    tokens = sum(sample.repeat * math.prod(shape) for sample, shape in clips)
    segments = sum(sample.repeat * shape[0] * (2 if sample.action else 1) for sample, shape in clips)
    require_within_limits(len(samples), tokens, segments)


def _document(
    sample: Sample,
    shapes: list[Shape],
    case: SlotCase | None,
    options: Options,
    special: SpecialTokens,
    clocks: Clocks,
) -> Document:
    has_media = bool(sample.vision or sample.lidar or sample.action or sample.sound)
    splits, start = [], clocks.start
    if not options.skip_text_tokens:
        text, length = text_split(sample.caption, has_media, special, clocks)
        splits.append(text)
        start = start + length + clocks.margin
    segments, clock = media_segments(sample, shapes, options.latent_patch_size, case, start, clocks)
    if has_media and options.include_end_of_generation_token:
        segments.append(Segment(CLOSING, 1, clocks.text(clock), ids=(special.end_of_generation,)))
    return Document([*splits, Split(Mode.FULL, segments, "generation")], sample.repeat)


def _common_case(cases: Sequence[SlotCase | None]) -> SlotCase:
    """The batch has one slot count and one null flag, so its samples must agree on both."""
    found = [(number, case) for number, case in enumerate(cases) if case]
    first_number, first = found[0] if found else (0, SlotCase.NO_SLOTS)
    for number, case in found:
        if (case is SlotCase.NO_SLOTS) != (first is SlotCase.NO_SLOTS):
            cause, remedy = (
                "the number of action slots",
                "Give every clip an action ({steps: 0} for null slots), or none.",
            )
        elif case.has_null_slots != first.has_null_slots:
            cause, remedy = "null_action_supertokens", "Pack them in separate batches."
        else:
            continue
        raise SeqvizError(
            f"samples[{number}]: its case ({case.value}) and that of samples[{first_number}] ({first.value}) "
            f"disagree on {cause}. {remedy}"
        )
    return first
