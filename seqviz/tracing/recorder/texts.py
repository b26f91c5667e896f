"""The text of a recording as a batch of its own, so that its ids, labels and masks get the rules for text."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from seqviz.core.batch import Batch, PackContext
from seqviz.core.batch.leaks import LEAK_RULE
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Finding, Layout, Mode
from seqviz.core.registry import ExtensionPoint
from seqviz.formats.opening import as_batch
from seqviz.tracing.positions import with_positions
from seqviz.tracing.recorder.scenes import Pass
from seqviz.tracing.recorder.sources import Made, Source
from seqviz.tracing.recorder.square import NOWHERE, SceneCalls, Square, batch_layers

TEXT_CHECKS = ExtensionPoint[Callable[[Batch], Any]]("recording.text_checks")
"""Gives the `Findings` of a batch of text. They are kept with the recording, so that its file has the same verdict."""

_READS_PADDING = "attention-reads-padding"
# The inputs from which a text's own reader finds its samples, padding, images and targets.
OF_THE_TEXT = (
    *("attention_mask", "labels", "position_ids", "cu_seq_lens_q", "cu_seq_lens_k", "cu_seqlens", "seq_idx"),
    *("token_type_ids", "mm_token_type_ids", "image_grid_thw", "video_grid_thw", "second_per_grid_ts"),
    *("decoder_input_ids", "decoder_attention_mask"),
)


@dataclass(frozen=True)
class RecordedModel:
    """What is known of the model that was recorded."""

    name: str
    model_config: Mapping[str, Any]  # what its own config says
    overrides: Mapping[str, Any]
    context: PackContext


@dataclass(frozen=True, eq=False)
class Text:
    """A pass's `input_ids`, and the batch that `check` would make of them and of the tensors that describe them."""

    source: Source
    batch: Batch

    @property
    def square(self) -> Square:
        return Square(self.source.labels().flatten().numpy())

    def measured(self, calls: SceneCalls) -> Batch:
        """The batch, with the masks and positions that the model gave its tokens."""
        text, square = self.batch, self.square
        layers = []
        for layer in calls.layers:
            own = {call: None for call in layer.rectangles if (square.places(call.queries.labels()) != NOWHERE).any()}
            if own:
                layers.append(replace(layer, rectangles=own))
        names = text.model_config.layer_types
        batch = replace(text, layers=batch_layers(layers, square, names, text.layout.length))
        positions = square.positions(calls.scene)
        if positions is None or square.length != text.layout.length:
            return batch
        layout = with_positions(text.layout, positions, text.position_basis != "assumed")
        return replace(batch, layout=layout, position_basis="measured")


def text_of(first_pass: Pass, model: RecordedModel) -> Text | None:
    for source in first_pass.attended:
        if source.name == "input_ids" and source.made is Made.INPUT and source.ids is not None:
            inputs = {name: values for name, values in first_pass.side_inputs.items() if name in OF_THE_TEXT}
            stated = {key: value for key, value in model.model_config.items() if value is not None}
            with suppress(SeqvizError):
                ids = source.ids.reshape(source.shape)
                batch = as_batch({"input_ids": ids, **inputs}, stated | dict(model.overrides), model.context)
                if len(source.shape) == 2 and batch.view.length == ids.size:
                    return Text(source, batch)
    return None


def with_text_checked(batch: Batch, square: Square, text: Text, calls: SceneCalls) -> Batch:
    """Add what the rules for text find in it, apart from what the rules for streams report themselves.

    A text without labels that other tokens follow is a prompt. It may be read in any way, but not for its padding.
    """
    scene, splits = calls.scene, batch.layout.splits
    is_prompt = len(scene.sources) > 1 and "labels" not in scene.passes[0].side_inputs
    covered = {LEAK_RULE}
    if ((splits.mode == Mode.PADDING) & (splits.name == text.source.name)).any():
        covered.add(_READS_PADDING)
    findings, gaps = list(batch.findings), list(batch.not_observed)
    for check in TEXT_CHECKS.contributions():
        result = check(text.measured(calls))
        for finding in result:
            is_kept = finding.rule == _READS_PADDING if is_prompt else finding.severity != "note"
            if is_kept and finding.rule not in covered:
                findings.append(_moved(finding, text, square, batch.layout))
        for gap in () if is_prompt else result.undecided:
            if gap.rule not in covered:
                gaps.append((gap.rule, f"{' and '.join(gap.needs)}, in the context that `record` is given"))
    return replace(batch, findings=tuple(findings), not_observed=tuple(gaps))


def _moved(finding: Finding, text: Text, square: Square, layout: Layout) -> Finding:
    """Point a finding at its tokens' places among all streams. Its words go on counting within `input_ids`."""
    labels, edges = text.square.labels, text.batch.layout.row_offsets
    indexes = [index for token in finding.tokens if (index := edges[finding.row] + token) < len(labels)]
    places = square.places(labels[indexes])
    places = places[places != NOWHERE]
    row, tokens = min(finding.row, len(layout.row_lens) - 1), ()
    if len(places):
        row = int(layout.row_offsets.searchsorted(places[0], "right")) - 1
        start, stop = layout.row_offsets[row : row + 2]
        tokens = tuple((places[(places >= start) & (places < stop)] - start).tolist())
    return replace(finding, message=f"In the text: {finding.message}", row=row, tokens=tokens)
