"""The one code path from samples to a layout."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Document, Layout, Mode, Placement, Segment, Split, build_layout
from seqviz.core.layout.build import require_within_limits
from seqviz.core.run_lengths import Ints, find_run, offsets
from seqviz.systems.cosmos.attention.neighbourhoods import Shape
from seqviz.systems.cosmos.attention.runtime import VisionItems
from seqviz.systems.cosmos.packing.clocks import Clocks
from seqviz.systems.cosmos.packing.refusals import require_explicit_options, require_packable, require_weights_on_all
from seqviz.systems.cosmos.packing.samples import Sample, SlotCase, supertoken_case, token_shape
from seqviz.systems.cosmos.packing.segments import media_segments, text_split
from seqviz.systems.cosmos.schema import Options, SpecialTokens


class SampleParts(NamedTuple):
    """A sample's text split, as the ids around its caption, and its generation split."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    text_length: int  # 0 where text is skipped
    segments: list[Segment]
    length: int
    shapes: list[Shape]  # of its vision items, in tokens
    case: SlotCase | None


@dataclass(frozen=True, eq=False)
class Pack:
    """Samples with their places. `samples`, `cases` and `parts` list a repeated sample once."""

    options: Options
    samples: Sequence[Sample]
    cases: Sequence[SlotCase | None]  # None for a sample that is not packed as supertokens
    parts: Sequence[SampleParts]
    text_placement: Placement
    length: int
    media: VisionItems

    @cached_property
    def float_positions(self) -> bool:
        has_text = bool(self.parts and self.parts[0].text_length)
        rates = (segment.placement.rate for each in self.parts for segment in each.segments)
        return bool(has_text and self.text_placement.rate) or any(rates)

    @cached_property
    def layout(self) -> Layout:
        documents = []
        for sample, (before, after, text_length, segments, *_) in zip(self.samples, self.parts, strict=True):
            text = [text_split(before, sample.caption, after, self.text_placement)] if text_length else []
            documents.append(Document([*text, Split(Mode.FULL, segments, "generation")], sample.repeat))
        rows = 3 if self.options.mrope else 1
        return build_layout(documents, position_rows=rows, float_positions=self.float_positions, next_token_labels=True)

    @cached_property
    def first_samples(self) -> Ints:
        """The number in the pack of each entry's first copy."""
        return offsets([sample.repeat for sample in self.samples])[:-1]

    def entry_of(self, sample: int) -> int:
        return int(find_run(self.first_samples, sample))

    def first_with(self, test: Callable[[Sample], object]) -> int | None:
        """The number in the pack of the first sample that passes."""
        return next((int(self.first_samples[n]) for n, sample in enumerate(self.samples) if test(sample)), None)


def pack_samples(samples: Sequence[Sample], options: Options, special: SpecialTokens) -> Pack:
    """Place the samples one after another. Every sample's problem is reported, not only the first."""
    clocks = Clocks.of(options, any(sample.latents for sample in samples))
    if clocks.explicit:
        require_explicit_options(options)
    require_weights_on_all(samples)
    if supertokens := options.video_temporal_causal:
        _require_few_supertokens(samples, options.latent_patch_size)
    parts, problems = [], []
    shapes: list[Shape] = []
    count = length = segments = 0
    for number, sample in enumerate(samples):
        try:
            part = _parts(sample, options, special, clocks)
        except SeqvizError as error:
            problems += [f"samples[{number}]: {problem}" for problem in error.problems]
            continue
        parts.append(part)
        count += (repeat := sample.repeat)
        length += repeat * part.length
        segments += repeat * len(part.segments)
        if count <= limits.SAMPLES and segments <= limits.SEGMENTS:
            shapes += part.shapes * repeat
    if problems:
        raise SeqvizError(problems)
    cases = [part.case for part in parts]
    case = _common_case(cases) if supertokens else SlotCase.NO_SLOTS
    require_within_limits(count, length, segments)
    media = VisionItems(
        shapes=shapes,
        temporal_causal=supertokens,
        action_slots=0 if case is SlotCase.NO_SLOTS else clocks.tcf,
        null_actions=case.has_null_slots,
        views=_views(samples) if any(each.has_cameras for each in samples if each.views) else (),
        weights=[sample.weights for sample in samples if sample.weights for _ in range(sample.repeat)],
    )
    return Pack(options, samples, cases, parts, clocks.text(clocks.start), length, media)


def _parts(sample: Sample, options: Options, special: SpecialTokens, clocks: Clocks) -> SampleParts:
    require_packable(sample, options, clocks.explicit)
    patch = options.latent_patch_size
    case = supertoken_case(sample, clocks.tcf) if options.video_temporal_causal and sample.latents else None
    shapes = [token_shape(latent, patch) for latent in sample.latents]
    has_media = bool(sample.vision or sample.lidar or sample.action or sample.sound)
    before = () if special.bos_token_id is None else (special.bos_token_id,)
    after = (special.eos_token_id, special.start_of_generation) if has_media else (special.eos_token_id,)
    text_length = 0 if options.skip_text_tokens else len(before) + len(sample.caption) + len(after)
    start = clocks.start + text_length + clocks.margin if text_length else clocks.start
    closing = (special.end_of_generation,) if has_media and options.include_end_of_generation_token else None
    segments = media_segments(sample, shapes, patch, case, start, clocks, closing)
    length = text_length
    for segment in segments:
        length += segment.length
    return SampleParts(before, after, text_length, segments, length, shapes, case)


def _views(samples: Sequence[Sample]) -> list[int]:
    return [count for each in samples for count in (each.views or (1,) * len(each.latents)) * each.repeat]


def _require_few_supertokens(samples: Sequence[Sample], patch: int) -> None:
    """They are laid out frame by frame, so the limits are held against them before that work begins."""
    clips = [(sample, token_shape(sample.latents[-1], patch)) for sample in samples if sample.latents]
    tokens = sum(sample.repeat * math.prod(shape) for sample, shape in clips)
    segments = sum(sample.repeat * shape[0] * (2 if sample.action else 1) for sample, shape in clips)
    require_within_limits(len(samples), tokens, segments)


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
