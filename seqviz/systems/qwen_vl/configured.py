"""A Qwen-VL batch from its config."""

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
from seqviz.formats.dumps.columns import IMAGE, KEY_PREFIXES, VIDEO
from seqviz.systems.qwen_vl.documents import SampleWriter, Visual, step_times
from seqviz.systems.qwen_vl.schema import DEFAULT_FPS, Schema

if TYPE_CHECKING:
    import torch

_MOST_POINTS = 400


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class QwenBatch(Batch):
    spec: Schema
    visuals: Sequence[Sequence[Visual]]  # for each of the spec's samples

    def timelines(self, sample: int) -> Sequence[Timeline]:
        entry = int(find_run(offsets([each.repeat for each in self.spec.samples])[:-1], sample))
        given = [item.fps for item in self.spec.samples[entry].items if item.text is None]
        lines: list[Timeline] = []
        for item, visual, fps in zip(grids_of(self.layout, sample), self.visuals[entry], given, strict=True):
            if visual.kind is VIDEO and item.frames > 1:
                steps = np.unique(np.linspace(0, item.frames - 1, min(item.frames, _MOST_POINTS)).astype(np.int64))
                times = item.times(self.layout, steps).astype(np.float64)
                seconds = steps * self.spec.options.temporal_patch_size / visual.fps
                origin, speed = lines[0].origin if lines else times[0], (times[-1] - times[0]) / seconds[-1]
                speed = self.spec.options.tokens_per_second if self.spec.options.counts_seconds else speed
                label = f"video {item.number}" if len(given) > 1 else "video"
                lines.append(
                    Timeline(Modality.VISION, label, visual.fps, not fps, seconds, times - origin, origin, speed)
                )
        return lines

    def to_dict(self) -> dict[str, Any]:
        return split_fields(self.layout) | {name: array.tolist() for name, array in self._arrays().items()}

    def tensors(self) -> dict[str, "torch.Tensor"]:
        """What the model takes, less the pixels."""
        import torch

        return {name: torch.tensor(array, device=self.context.device) for name, array in self._arrays().items()}

    def _arrays(self) -> dict[str, Any]:
        layout, table = self.layout, self.layout.segments
        tokens = layout.tokens(np.arange(layout.length))
        codes = np.array([{IMAGE: 1, VIDEO: 2}.get(kind, 0) for kind in layout.kinds])
        rows = {
            "input_ids": layout.token_ids(tokens),
            "mm_token_type_ids": np.repeat(codes[table.kind], table.length),
            "position_ids": layout.positions(tokens),
        }
        if layout.text_positions is None:
            rows["attention_mask"] = np.repeat(table.modality != Modality.PADDING, table.length).astype(np.int64)
        else:
            rows["position_ids"] = np.vstack([layout.text_positions, rows["position_ids"]])
        if layout.loss_count:
            rows["labels"] = np.append(IGNORE, layout.token_labels(tokens)[:-1])
        arrays = {name: each.reshape(*each.shape[:-1], len(layout.row_lens), -1) for name, each in rows.items()}
        visuals = [
            each for own, sample in zip(self.visuals, self.spec.samples, strict=True) for each in [*own] * sample.repeat
        ]
        for kind in (IMAGE, VIDEO):
            if grids := [each.grid for each in visuals if each.kind is kind]:
                arrays[f"{KEY_PREFIXES[kind]}_grid_thw"] = np.array(grids)
        if self.spec.options.counts_seconds and "video_grid_thw" in arrays:
            seconds = [self.spec.options.temporal_patch_size / each.fps for each in visuals if each.kind is VIDEO]
            arrays["second_per_grid_ts"] = np.array(seconds, dtype=np.float32)
        return arrays


def pack(spec: Schema, context: PackContext) -> QwenBatch:
    samples, visuals, problems = [], [], []
    segments = 0
    for number, sample in enumerate(spec.samples):
        writer = SampleWriter(spec.options, spec.special_tokens, context.tokenizer)
        try:
            writer.add(sample.items)
        except SeqvizError as error:
            problems += [f"samples[{number}].{problem}" for problem in error.problems]
            continue
        samples.append(list(writer.segments()))
        visuals.append(writer.visuals)
        require_within_limits(0, 0, segments := segments + len(samples[-1]))
    if problems:
        raise SeqvizError(problems)
    findings = (*_shared_times(spec, visuals), *_assumed_fps(spec))
    return QwenBatch(layout=_layout(samples, spec), findings=findings, spec=spec, visuals=visuals)


def _layout(samples: list[list[Segment]], spec: Schema) -> Layout:
    lengths, mode = [sum(each.length for each in segments) for segments in samples], spec.options.mode
    width, documents = max(lengths), []
    for segments, length, sample in zip(samples, lengths, spec.samples, strict=True):
        splits = [Split(Mode.CAUSAL, segments, "sample")]
        if mode != "padding_free" and length < width:
            ids = np.broadcast_to(np.int64(spec.special_tokens.pad_token_id), width - length)
            padding = Split(Mode.PADDING, [Segment(PADDING, len(ids), Placement(step=0), ids=ids)], "padding")
            splits.insert(mode == "right_padded", padding)
        documents.append(Document(splits, sample.repeat))
    trains = any(each.loss for segments in samples for each in segments)
    layout = build_layout(documents, position_rows=3, next_token_labels=trains)
    if mode == "padding_free":
        return replace(layout, text_positions=expand_runs(layout.document_lens)[1])
    return replace(layout, row_lens=layout.document_lens)


def _shared_times(spec: Schema, visuals: Sequence[Sequence[Visual]]) -> Iterator[Finding]:
    options = spec.options
    for number, own in enumerate(visuals if options.counts_seconds else ()):
        for video in own:
            if (distinct := len(set(step_times(video.grid.frames, video.fps, options)))) < video.grid.frames:
                yield Finding(
                    "video-steps-share-times",
                    "note",
                    f"samples[{number}]: at {video.fps:g} fps, a video's {video.grid.frames:,} steps have only "
                    f"{distinct:,} distinct times, since Qwen2.5-VL counts {options.tokens_per_second:g} a second.",
                    f"Sample at most {options.tokens_per_second * options.temporal_patch_size:g} frames a second.",
                    topic="positions",
                )
                return


def _assumed_fps(spec: Schema) -> Iterator[Finding]:
    reads_fps = spec.options.counts_seconds or spec.options.writes_timestamps
    if reads_fps and any(item.video and not item.fps for sample in spec.samples for item in sample.items):
        message = f"A video has no fps, so {DEFAULT_FPS} is assumed. Its times depend on it."
        yield Finding("video-fps-assumed", "note", message, "Give the rate after sampling as `fps`.", topic="positions")
