"""Pack a config with `layout: cosmos` into a batch, and export that batch as Cosmos's `PackedSequence`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from seqviz.core import limits
from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout import Finding
from seqviz.core.layout.timeline import Timeline
from seqviz.systems.cosmos.attention.layers import with_attention
from seqviz.systems.cosmos.attention.neighbourhoods import GridShape
from seqviz.systems.cosmos.attention.unknown import unknown_scope, with_unknown_effects
from seqviz.systems.cosmos.packing.explicit_times import uniae_times
from seqviz.systems.cosmos.packing.notes import pack_findings
from seqviz.systems.cosmos.packing.packer import Pack, pack_samples
from seqviz.systems.cosmos.packing.samples import Sample, StreamFrames
from seqviz.systems.cosmos.packing.timeline import timelines
from seqviz.systems.cosmos.schema import ClipSpec, Indexes, Options, SampleSpec, Schema, Vision

if TYPE_CHECKING:
    import torch

    from seqviz.systems.cosmos.packing.sequence import ModalityData, PackedSequence

# Groups of the fields of `PackedSequence`, for the exports.
_STREAMS = ("vision", "action", "sound", "lidar")
_OMITTED_IF_EMPTY = (
    "lidar",
    "num_lidar_items_per_sample",
    "num_views_per_vision_item",
    "control_weights",
    "vision_item_split_lens",
)
_ALWAYS_OMITTED = ("is_image_batch", "num_vision_items_per_sample", "uses_single_timestep")
# The fields of one stream: single tensors over its tokens, and lists with one tensor for each item.
_PER_TOKEN = ("sequence_indexes", "mse_loss_indexes", "timesteps")
_PER_ITEM = ("noisy_frame_indexes", "condition_mask")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CosmosBatch(Batch):
    """A batch that seqviz's Cosmos packer made. It keeps the packer's result, from which the tensors are built."""

    pack: Pack

    @property
    def is_image_batch(self) -> bool:
        return bool(self.pack.media.shapes) and bool((self.pack.media.frames == 1).all())

    def timelines(self, sample: int) -> Sequence[Timeline]:
        return timelines(self.pack, sample, self.model_config.sound_fps or 0) if self.pack.options.mrope else ()

    def sequence(self) -> "PackedSequence":
        """Build what `pack_input_sequence` would return for latents of these shapes, without the latents' values."""
        from seqviz.core.devices import resolve_device
        from seqviz.systems.cosmos.packing.sequence import packed_sequence

        sequence = packed_sequence(self.pack, resolve_device(self.context.device), self.is_image_batch)
        samples = [sample for sample in self.pack.samples for _ in range(sample.repeat)]
        media = self.pack.media
        if any(len(sample.latents) > 1 for sample in samples):
            sequence.num_vision_items_per_sample = [len(sample.latents) for sample in samples]
        if sequence.lidar:
            sequence.num_lidar_items_per_sample = [len(sample.lidar_latents) for sample in samples]
        sequence.num_views_per_vision_item = list(media.views) or None
        sequence.control_weights = [list(weights) for weights in media.weights] or None
        sequence.uses_single_timestep = sum(len(sample.timesteps) for sample in samples) == 1
        return sequence

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of the packed sequence as plain lists and numbers, ready for JSON."""
        sequence = self.sequence()
        result: dict[str, Any] = {}
        for name, value in vars(sequence).items():
            if name in _ALWAYS_OMITTED or (name in _OMITTED_IF_EMPTY and not value):
                continue
            if name in _STREAMS and value:
                result[name] = _stream_to_dict(value)
            else:
                result[name] = value.tolist() if hasattr(value, "tolist") else value
        result["position_dtype"] = str(sequence.position_ids.dtype).removeprefix("torch.")
        return result

    def tensors(self) -> dict[str, "torch.Tensor"]:
        """Return the fields of the packed sequence as a flat dictionary of tensors.

        The tensors of a stream's items are concatenated. Its `token_shapes` tells where each item ends.
        """
        import torch

        sequence = self.sequence()
        device = self.context.device
        result = {name: value for name, value in vars(sequence).items() if isinstance(value, torch.Tensor)}
        for name in ("sample_lens", "split_lens", "num_lidar_items_per_sample", "num_views_per_vision_item"):
            if values := getattr(sequence, name):
                result[name] = torch.tensor(values, device=device)
        for name, dtype in (("control_weights", torch.float64), ("vision_item_split_lens", torch.int64)):
            if per_sample := getattr(sequence, name):
                flattened = [value for sample_values in per_sample for value in sample_values]
                result[name] = torch.tensor(flattened, dtype=dtype, device=device)
        for name in _STREAMS:
            if data := getattr(sequence, name):
                result |= {f"{name}.{key}": getattr(data, key) for key in _PER_TOKEN}
                result |= {f"{name}.{key}": torch.cat(getattr(data, key)) for key in _PER_ITEM if getattr(data, key)}
                result[f"{name}.token_shapes"] = torch.tensor(data.token_shapes, device=device)
        return result

    def metadata(self) -> dict[str, str]:
        scalars = {
            "sequence_length": self.layout.length,
            "is_image_batch": self.is_image_batch,
            "null_action_supertokens": self.pack.media.null_actions,
            "num_action_tokens_per_supertoken": self.pack.media.action_slots,
        }
        return super().metadata() | {name: json.dumps(value) for name, value in scalars.items()}


def _stream_to_dict(stream: "ModalityData") -> dict[str, Any]:
    result = {name: getattr(stream, name).tolist() for name in _PER_TOKEN}
    result["token_shapes"] = [list(shape) for shape in stream.token_shapes]
    for name in _PER_ITEM:
        result[name] = [tensor.flatten().long().tolist() for tensor in getattr(stream, name)]
    return result


def pack(spec: Schema, context: PackContext) -> CosmosBatch:
    """Build the batch of a `cosmos` config. The problems of all its samples are reported in one error."""
    samples, problems = [], []
    for number, sample in enumerate(spec.samples):
        try:
            samples.append(_packer_sample(sample, spec, context))
        except SeqvizError as error:
            samples.append(Sample())  # The placeholder keeps the numbers of later samples right in the packer's errors.
            problems += [f"samples[{number}].{problem}" for problem in error.problems]
    try:
        packed = pack_samples(samples, spec.options, spec.special_tokens)
    except SeqvizError as error:
        problems += error.problems
    if problems:
        raise SeqvizError(problems)

    options = spec.options
    has_margin = options.mrope and not options.skip_text_tokens
    batch = CosmosBatch(
        layout=packed.layout,
        pack=packed,
        findings=(*pack_findings(packed), *_dropped_pixels(spec)),
        time_margin=options.unified_3d_mrope_temporal_modality_margin if has_margin else 0.0,
        parts=(packed,),
    )
    attention, unknown = spec.attention, unknown_scope(spec.attention.attention_scope)
    if unknown:
        # Any scope only narrows the dense mask, so that one is drawn.
        attention = attention.model_copy(update={"implementation": None, "attention_scope": "all_views"})
    batch = with_attention(batch, packed.media, attention, spec.model, release=options.cosmos_release)
    return with_unknown_effects(batch, unknown)


def _packer_sample(sample: SampleSpec, spec: Schema, context: PackContext) -> Sample:
    """Convert one sample of the config into the packer's input."""
    latents: tuple[GridShape, ...] = ()
    vision = action = sound = None
    extras: dict[str, Any] = {}
    if clip := sample.vision:
        latents, times = _vision_items(clip, spec)
        vision = _stream(latents[-1][0] // clip.views, clip.fps, clip.condition_frames)
        total_weight = sum(clip.control_weights)
        extras = {
            "views": (clip.views,) * len(latents),
            "times": times,
            "groups": clip.temporal_position_groups,
            "names": tuple(item.name for item in clip.context),
            "weights": tuple(weight / total_weight for weight in clip.control_weights),
        }
    if lidar := sample.lidar:
        extras["lidar_latents"] = tuple(item.latent for item in (*lidar.context, lidar))
        extras["lidar"] = _stream(lidar.latent[0], lidar.fps, lidar.condition_frames)
    # An action of 0 steps reserves null slots if the video is packed as supertokens. Otherwise it is no action at all.
    has_supertokens = vision and spec.options.video_temporal_causal
    actions = sample.action
    if actions and (actions.steps or has_supertokens):
        action = _stream(actions.steps, actions.fps, actions.condition_steps, actions.start_frame_offset)
    if sample.sound and sample.sound.frames:
        sound = _stream(sample.sound.frames, sample.sound.fps, sample.sound.condition_frames)

    timesteps = sample.timestep if isinstance(sample.timestep, tuple) else (sample.timestep,)
    if isinstance(sample.timestep, tuple) and latents and len(timesteps) != (frames := latents[-1][0]):
        raise SeqvizError(
            f"timestep: there are {len(timesteps)} for {frames} latent frames. Give {frames}, or one number."
        )
    try:
        caption = sample.text.token_ids(context.tokenizer)
    except SeqvizError as error:
        raise SeqvizError(f"text: {error}") from None
    shared = bool(clip and clip.share_temporal_positions)
    return Sample(caption, latents, vision, shared, action, sound, timesteps, sample.repeat, **extras)


def _vision_items(vision: Vision, spec: Schema) -> tuple[tuple[GridShape, ...], tuple[tuple[float, ...], ...]]:
    """Return the latent shapes and explicit times of the context items and then the target.

    An item's cameras are concatenated along the frame axis. The times are `()` if no item has any.
    """
    latents, times = [], []
    for number, clip in enumerate((*vision.context, vision)):
        frames, height, width = _clip_latent_shape(clip, spec)
        with error_location("vision" if clip is vision else f"vision.context[{number}]"):
            clip_times = _explicit_times(clip, frames, spec.options)
            if clip_times:
                frames = len(clip_times)
                limits.require_within(frames * vision.views, limits.FRAME_SEGMENTS, "explicit times", "Use fewer.")
        latents.append((frames * vision.views, height, width))
        times.append(clip_times * vision.views)
    return tuple(latents), (tuple(times) if any(times) else ())


def _explicit_times(clip: ClipSpec, frames: int, options: Options) -> tuple[float, ...]:
    """Return the time of each latent frame of one camera, or `()` if the frames are simply numbered."""
    given = clip.temporal_positions
    if not options.explicit_times:
        return given
    if clip.pixels and not given:
        return uniae_times(clip.pixels[0], options)
    if len(given) != frames:
        raise SeqvizError(
            f"there are {len(given)} temporal_positions for {frames} latent frames. Give one each, for one camera."
        )
    return given


def _stream(length: int, fps: float | None, clean: Indexes, offset: int = 0) -> StreamFrames:
    """Describe one stream to the packer. `clean` lists its conditioning frames, or is "all"."""
    return StreamFrames(length, fps, range(length) if isinstance(clean, str) else clean, offset)


def latent_shape(pixels: GridShape, tcf: int, spatial_compression: int) -> GridShape:
    """Return the (frames, height, width) that the video tokenizer makes of a clip of this size in pixels.

    The first frame is encoded alone, and the rest in groups of `tcf`, the temporal compression factor. With factors of
    4 and 16, `(17, 256, 256)` gives `(5, 16, 16)`.
    """
    frames, height, width = pixels
    return 1 + (frames - 1) // tcf, height // spatial_compression, width // spatial_compression


def _clip_latent_shape(clip: ClipSpec, spec: Schema) -> GridShape:
    if clip.latent:
        return clip.latent
    assert clip.pixels
    factor = spec.model.spatial_compression
    if min(clip.pixels[1:]) < factor:
        raise SeqvizError(
            f"vision: {clip.pixels[1]}×{clip.pixels[2]} pixels is less than one latent cell. "
            f"Give at least {factor} a side, as [frames, height, width]; or use `latent`."
        )
    return latent_shape(clip.pixels, spec.options.temporal_compression_factor, factor)


def _dropped_pixels(spec: Schema) -> Iterator[Finding]:
    """Report the first clip whose size the tokenizer's compression does not divide evenly."""
    tcf = spec.options.temporal_compression_factor
    factor = spec.model.spatial_compression
    for number, sample in enumerate(spec.samples):
        if not sample.vision:
            continue
        for clip in (*sample.vision.context, sample.vision):
            if not clip.pixels:
                continue
            frames, height, width = clip.pixels
            dropped = {
                "frames": 0 if spec.options.explicit_times else (frames - 1) % tcf,
                "pixel rows": height % factor,
                "pixel columns": width % factor,
            }
            if any(dropped.values()):
                listed = ", ".join(f"{count} of its {unit}" for unit, count in dropped.items() if count)
                yield Finding(
                    "pixels-dropped",
                    "note",
                    f"samples[{number}]: the latent of a {frames}×{height}×{width} clip drops {listed}.",
                    f"Use {tcf}k + 1 frames, and a height and width that are multiples of {factor}.",
                    topic="layout",
                )
                return
