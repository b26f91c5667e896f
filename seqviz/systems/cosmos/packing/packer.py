"""Place samples one after another. Configs and real tensors both go through `pack_samples`."""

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
from seqviz.systems.cosmos.attention.neighbourhoods import GridShape
from seqviz.systems.cosmos.attention.runtime import VisionItems
from seqviz.systems.cosmos.packing.clocks import Clocks
from seqviz.systems.cosmos.packing.refusals import require_explicit_options, require_packable, require_weights_on_all
from seqviz.systems.cosmos.packing.samples import Sample, SlotCase, supertoken_case, token_shape
from seqviz.systems.cosmos.packing.segments import media_segments, text_split
from seqviz.systems.cosmos.schema import Options, SpecialTokens


class SampleParts(NamedTuple):
    """What one sample becomes in the pack: a text split and a generation split."""

    before: tuple[int, ...]  # the special ids before the caption: BOS, if there is one
    after: tuple[int, ...]  # the special ids after it: EOS, and the start of generation if there are media
    text_length: int  # 0 where text is skipped
    segments: list[Segment]  # of the generation split
    length: int  # of both splits
    shapes: list[GridShape]  # of its vision items, in tokens
    case: SlotCase | None


@dataclass(frozen=True, eq=False)
class Pack:
    """Samples that have been placed.

    `samples`, `cases` and `parts` have one *entry* for a sample, however often it is repeated. `layout` is built only
    when it is asked for, because packing a loader's batch on the CPU does not need it.
    """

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
        rates = (segment.placement.rate for part in self.parts for segment in part.segments)
        return bool(has_text and self.text_placement.rate) or any(rates)

    @cached_property
    def layout(self) -> Layout:
        documents = []
        for sample, part in zip(self.samples, self.parts, strict=True):
            splits = []
            if part.text_length:
                splits.append(text_split(part.before, sample.caption, part.after, self.text_placement))
            splits.append(Split(Mode.FULL, part.segments, "generation"))
            documents.append(Document(splits, sample.repeat))
        rows = 3 if self.options.mrope else 1
        return build_layout(documents, position_rows=rows, float_positions=self.float_positions, next_token_labels=True)

    @cached_property
    def first_samples(self) -> Ints:
        """The number in the pack of each entry's first copy."""
        return offsets([sample.repeat for sample in self.samples])[:-1]

    def entry_of(self, sample: int) -> int:
        """Return the index in `samples` of the pack's sample with this number."""
        return int(find_run(self.first_samples, sample))

    def first_with(self, test: Callable[[Sample], object]) -> int | None:
        """Return the number in the pack of the first sample that passes `test`, or None."""
        for entry, sample in enumerate(self.samples):
            if test(sample):
                return int(self.first_samples[entry])
        return None


def pack_samples(samples: Sequence[Sample], options: Options, special: SpecialTokens) -> Pack:
    """Place the samples one after another. Every sample's problem is reported, not only the first."""
    clocks = Clocks.of(options, any(sample.latents for sample in samples))
    if clocks.explicit:
        require_explicit_options(options)
    require_weights_on_all(samples)
    supertokens = options.video_temporal_causal
    if supertokens:
        _require_few_supertokens(samples, options.latent_patch_size)
    parts, problems = [], []
    shapes: list[GridShape] = []
    sample_count = length = segment_count = 0
    for number, sample in enumerate(samples):
        try:
            part = _place_sample(sample, options, special, clocks)
        except SeqvizError as error:
            problems += [f"samples[{number}]: {problem}" for problem in error.problems]
            continue
        parts.append(part)
        repeat = sample.repeat
        sample_count += repeat
        length += repeat * part.length
        segment_count += repeat * len(part.segments)
        # A pack past the limits is refused below. Until then, a huge `repeat` must not fill the memory.
        if sample_count <= limits.SAMPLES and segment_count <= limits.SEGMENTS:
            shapes += part.shapes * repeat
    if problems:
        raise SeqvizError(problems)
    cases = [part.case for part in parts]
    case = _common_case(cases) if supertokens else SlotCase.NO_SLOTS
    require_within_limits(sample_count, length, segment_count)
    media = VisionItems(
        shapes=shapes,
        temporal_causal=supertokens,
        action_slots=0 if case is SlotCase.NO_SLOTS else clocks.tcf,
        null_actions=case.has_null_slots,
        views=_views_per_item(samples) if any(sample.has_cameras for sample in samples if sample.views) else (),
        weights=[sample.weights for sample in samples if sample.weights for _ in range(sample.repeat)],
    )
    return Pack(options, samples, cases, parts, clocks.text(clocks.start), length, media)


def _place_sample(sample: Sample, options: Options, special: SpecialTokens, clocks: Clocks) -> SampleParts:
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


def _views_per_item(samples: Sequence[Sample]) -> list[int]:
    """Return the number of cameras of every vision item in the pack."""
    views: list[int] = []
    for sample in samples:
        views += (sample.views or (1,) * len(sample.latents)) * sample.repeat
    return views


def _require_few_supertokens(samples: Sequence[Sample], patch: int) -> None:
    """Check the limits early, because supertokens are laid out frame by frame, which is slow for a huge clip."""
    clips = [(sample, token_shape(sample.latents[-1], patch)) for sample in samples if sample.latents]
    tokens = sum(sample.repeat * math.prod(shape) for sample, shape in clips)
    segments = sum(sample.repeat * shape[0] * (2 if sample.action else 1) for sample, shape in clips)
    require_within_limits(len(samples), tokens, segments)


def _common_case(cases: Sequence[SlotCase | None]) -> SlotCase:
    """Return the first sample's case. A batch has one slot count and one null flag, so all must agree on both."""
    numbered = [(number, case) for number, case in enumerate(cases) if case]
    if not numbered:
        return SlotCase.NO_SLOTS
    first_number, first = numbered[0]
    for number, case in numbered:
        if (case is SlotCase.NO_SLOTS) != (first is SlotCase.NO_SLOTS):
            cause = "the number of action slots"
            remedy = "Give every clip an action ({steps: 0} for null slots), or none."
        elif case.has_null_slots != first.has_null_slots:
            cause = "null_action_supertokens"
            remedy = "Pack them in separate batches."
        else:
            continue
        raise SeqvizError(
            f"samples[{number}]: its case ({case.value}) and that of samples[{first_number}] ({first.value}) "
            f"disagree on {cause}. {remedy}"
        )
    return first
