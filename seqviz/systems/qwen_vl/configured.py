"""The Qwen-VL batch, and the packer that builds it from a `layout: qwen_vl` config."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from seqviz.core.batch import Batch, PackContext, split_fields
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Document, Finding, Layout, Modality, Mode, Placement, Segment, Split, build_layout
from seqviz.core.layout.build import require_within_limits
from seqviz.core.layout.items import grids_of
from seqviz.core.layout.parts import IGNORE, PADDING
from seqviz.core.layout.timeline import Timeline
from seqviz.core.run_lengths import expand_runs, find_run, offsets
from seqviz.formats.dumps.columns import IMAGE, VIDEO
from seqviz.systems.qwen_vl.documents import SampleWriter, Visual, step_times
from seqviz.systems.qwen_vl.schema import DEFAULT_FPS, Schema

if TYPE_CHECKING:
    import torch

_MAX_TIMELINE_POINTS = 400
_TOKEN_TYPE_IDS = {IMAGE: 1, VIDEO: 2}  # the values of `mm_token_type_ids`. Text is 0


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class QwenBatch(Batch):
    """Samples laid out as Qwen-VL's processor and `get_rope_index` would lay them out."""

    spec: Schema
    visuals: Sequence[Sequence[Visual]]  # the images and videos of each entry in `spec.samples`

    def timelines(self, sample: int) -> Sequence[Timeline]:
        """Relate seconds to time positions, for each video in the sample that has more than one step."""
        options = self.spec.options
        # An entry of the config stands for `repeat` consecutive samples.
        entry = int(find_run(offsets([spec.repeat for spec in self.spec.samples])[:-1], sample))
        stated_fps = [item.fps for item in self.spec.samples[entry].items if item.text is None]
        timelines: list[Timeline] = []
        for item, visual, fps in zip(grids_of(self.layout, sample), self.visuals[entry], stated_fps, strict=True):
            if visual.kind is not VIDEO or item.frames <= 1:
                continue
            points = min(item.frames, _MAX_TIMELINE_POINTS)
            steps = np.unique(np.linspace(0, item.frames - 1, points).astype(np.int64))
            times = item.times(self.layout, steps).astype(np.float64)
            seconds = steps * options.temporal_patch_size / visual.fps
            origin = timelines[0].origin if timelines else times[0]
            speed = options.tokens_per_second if options.counts_seconds else (times[-1] - times[0]) / seconds[-1]
            timelines.append(
                Timeline(
                    modality=Modality.VISION,
                    label=f"video {item.number}" if len(stated_fps) > 1 else "video",
                    fps=visual.fps,
                    assumed=not fps,
                    seconds=seconds,
                    times=times - origin,
                    origin=origin,
                    speed=speed,
                )
            )
        return timelines

    def to_dict(self) -> dict[str, Any]:
        return split_fields(self.layout) | {name: array.tolist() for name, array in self._arrays().items()}

    def tensors(self) -> dict[str, "torch.Tensor"]:
        """Build the keyword arguments of the model's `forward`, all but the pixels."""
        import torch

        return {name: torch.tensor(array, device=self.context.device) for name, array in self._arrays().items()}

    def _arrays(self) -> dict[str, Any]:
        return self._token_arrays() | self._grid_arrays()

    def _token_arrays(self) -> dict[str, Any]:
        """Build the inputs with a value for each token: [B, N], or [3 or 4, B, N] for the positions."""
        layout, segments = self.layout, self.layout.segments
        tokens = layout.tokens(np.arange(layout.length))
        type_of_kind = np.array([_TOKEN_TYPE_IDS.get(kind, 0) for kind in layout.kinds])
        flat = {
            "input_ids": layout.token_ids(tokens),
            "mm_token_type_ids": np.repeat(type_of_kind[segments.kind], segments.length),
            "position_ids": layout.positions(tokens),
        }
        if layout.text_positions is None:
            flat["attention_mask"] = np.repeat(segments.modality != Modality.PADDING, segments.length).astype(np.int64)
        else:
            # With no padding, transformers finds the samples' boundaries in an extra, first row of text positions.
            flat["position_ids"] = np.vstack([layout.text_positions, flat["position_ids"]])
        if layout.loss_count:
            # The layout holds what each token predicts. transformers wants labels that line up with `input_ids`.
            flat["labels"] = np.append(IGNORE, layout.token_labels(tokens)[:-1])
        return {name: array.reshape(*array.shape[:-1], len(layout.row_lens), -1) for name, array in flat.items()}

    def _grid_arrays(self) -> dict[str, Any]:
        """Build the inputs with an entry for each image or video."""
        visuals: list[Visual] = []
        for sample_visuals, sample in zip(self.visuals, self.spec.samples, strict=True):
            visuals += list(sample_visuals) * sample.repeat
        images = [visual for visual in visuals if visual.kind is IMAGE]
        videos = [visual for visual in visuals if visual.kind is VIDEO]
        arrays: dict[str, Any] = {}
        if images:
            arrays["image_grid_thw"] = np.array([image.grid for image in images])
        if videos:
            arrays["video_grid_thw"] = np.array([video.grid for video in videos])
        if videos and self.spec.options.counts_seconds:
            seconds_per_step = [self.spec.options.temporal_patch_size / video.fps for video in videos]
            arrays["second_per_grid_ts"] = np.array(seconds_per_step, dtype=np.float32)
        return arrays


def pack(spec: Schema, context: PackContext) -> QwenBatch:
    samples, visuals, problems = [], [], []
    segment_count = 0
    for number, sample in enumerate(spec.samples):
        writer = SampleWriter(spec.options, spec.special_tokens, context.tokenizer)
        try:
            writer.add(sample.items)
        except SeqvizError as error:
            problems += [f"samples[{number}].{problem}" for problem in error.problems]
            continue
        samples.append(list(writer.segments()))
        visuals.append(writer.visuals)
        segment_count += len(samples[-1])
        require_within_limits(0, 0, segment_count)
    if problems:
        raise SeqvizError(problems)
    findings = (*_steps_share_times(spec, visuals), *_fps_assumed(spec))
    return QwenBatch(layout=_layout(samples, spec), findings=findings, spec=spec, visuals=visuals)


def _layout(samples: list[list[Segment]], spec: Schema) -> Layout:
    """Arrange the samples end to end in one row, or each in its own row, padded to the longest."""
    mode = spec.options.mode
    lengths = [sum(segment.length for segment in segments) for segments in samples]
    width = max(lengths)
    documents = []
    for segments, length, sample in zip(samples, lengths, spec.samples, strict=True):
        splits = [Split(Mode.CAUSAL, segments, "sample")]
        if mode != "padding_free" and length < width:
            ids = np.broadcast_to(np.int64(spec.special_tokens.pad_token_id), width - length)
            padding = Split(Mode.PADDING, [Segment(PADDING, len(ids), Placement(step=0), ids=ids)], "padding")
            splits = [*splits, padding] if mode == "right_padded" else [padding, *splits]
        documents.append(Document(splits, sample.repeat))
    has_loss = any(segment.loss for segments in samples for segment in segments)
    layout = build_layout(documents, position_rows=3, next_token_labels=has_loss)
    if mode == "padding_free":
        return replace(layout, text_positions=expand_runs(layout.document_lens)[1])
    return replace(layout, row_lens=layout.document_lens)


def _steps_share_times(spec: Schema, visuals: Sequence[Sequence[Visual]]) -> Iterator[Finding]:
    """Report the first video that is sampled so densely that several of its steps get the same time position."""
    options = spec.options
    if not options.counts_seconds:
        return
    for number, sample_visuals in enumerate(visuals):
        for video in sample_visuals:
            distinct = len(set(step_times(video.grid.frames, video.fps, options)))
            if distinct < video.grid.frames:
                yield Finding(
                    "video-steps-share-times",
                    "note",
                    f"samples[{number}]: at {video.fps:g} fps, a video's {video.grid.frames:,} steps have only "
                    f"{distinct:,} distinct times, since Qwen2.5-VL counts {options.tokens_per_second:g} a second.",
                    f"Sample at most {options.tokens_per_second * options.temporal_patch_size:g} frames a second.",
                    topic="positions",
                )
                return


def _fps_assumed(spec: Schema) -> Iterator[Finding]:
    reads_fps = spec.options.counts_seconds or spec.options.writes_timestamps
    if reads_fps and any(item.video and not item.fps for sample in spec.samples for item in sample.items):
        message = f"A video has no fps, so {DEFAULT_FPS} is assumed. Its times depend on it."
        yield Finding("video-fps-assumed", "note", message, "Give the rate after sampling as `fps`.", topic="positions")
