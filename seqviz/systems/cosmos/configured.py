"""A Cosmos batch from its config."""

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
from seqviz.systems.cosmos.attention.neighbourhoods import Shape
from seqviz.systems.cosmos.packing.explicit_times import uniae_times
from seqviz.systems.cosmos.packing.notes import pack_findings
from seqviz.systems.cosmos.packing.packer import Pack, pack_samples
from seqviz.systems.cosmos.packing.samples import Frames, Sample
from seqviz.systems.cosmos.packing.timeline import timelines
from seqviz.systems.cosmos.schema import Clip, Indexes, Options, SampleSpec, Schema, Vision

if TYPE_CHECKING:
    import torch

    from seqviz.systems.cosmos.packing.sequence import PackedSequence

_STREAMS = ("vision", "action", "sound", "lidar")
_IN_USE = ("num_lidar_items_per_sample", "num_views_per_vision_item", "control_weights", "vision_item_split_lens")
_NOT_LISTED = ("is_image_batch", "num_vision_items_per_sample", "uses_single_timestep")
_PER_TOKEN = ("sequence_indexes", "mse_loss_indexes", "timesteps")
_PER_ITEM = ("noisy_frame_indexes", "condition_mask")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CosmosBatch(Batch):
    pack: Pack

    @property
    def is_image_batch(self) -> bool:
        return bool(self.pack.media.shapes) and bool((self.pack.media.frames == 1).all())

    def timelines(self, sample: int) -> Sequence[Timeline]:
        return timelines(self.pack, sample, self.model_config.sound_fps or 0) if self.pack.options.mrope else ()

    def sequence(self) -> "PackedSequence":
        """What `pack_input_sequence` gives for latents of these shapes, without the latents."""
        from seqviz.core.devices import resolve_device
        from seqviz.systems.cosmos.packing.sequence import packed_sequence

        sequence = packed_sequence(self.pack, resolve_device(self.context.device), self.is_image_batch)
        samples, media = [each for each in self.pack.samples for _ in range(each.repeat)], self.pack.media
        if any(len(each.latents) > 1 for each in samples):
            sequence.num_vision_items_per_sample = [len(each.latents) for each in samples]
        if sequence.lidar:
            sequence.num_lidar_items_per_sample = [len(each.lidar_latents) for each in samples]
        sequence.num_views_per_vision_item = list(media.views) or None
        sequence.control_weights = [list(each) for each in media.weights] or None
        sequence.uses_single_timestep = sum(len(each.timesteps) for each in samples) == 1
        return sequence

    def to_dict(self) -> dict[str, Any]:
        sequence = self.sequence()
        result = {
            name: value.tolist() if hasattr(value, "tolist") else value
            for name, value in vars(sequence).items()
            if name not in _NOT_LISTED and (name not in ("lidar", *_IN_USE) or value)
        }
        result["position_dtype"] = str(sequence.position_ids.dtype).removeprefix("torch.")
        for name in result.keys() & _STREAMS:
            data = getattr(sequence, name)
            result[name] = data and {
                **{key: getattr(data, key).tolist() for key in _PER_TOKEN},
                "token_shapes": [list(shape) for shape in data.token_shapes],
                **{key: [each.flatten().long().tolist() for each in getattr(data, key)] for key in _PER_ITEM},
            }
        return result

    def tensors(self) -> dict[str, "torch.Tensor"]:
        """Per-item tensors are joined end to end; `token_shapes` says where they meet."""
        import torch

        sequence, device = self.sequence(), self.context.device
        result = {name: value for name, value in vars(sequence).items() if isinstance(value, torch.Tensor)}
        for name in ("sample_lens", "split_lens", "num_lidar_items_per_sample", "num_views_per_vision_item"):
            if values := getattr(sequence, name):
                result[name] = torch.tensor(values, device=device)
        for name, dtype in (("control_weights", torch.float64), ("vision_item_split_lens", torch.int64)):
            if lists := getattr(sequence, name):
                result[name] = torch.tensor([each for own in lists for each in own], dtype=dtype, device=device)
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


def pack(spec: Schema, context: PackContext) -> CosmosBatch:
    samples, problems = [], []
    for number, sample in enumerate(spec.samples):
        try:
            samples.append(_sample(sample, spec, context))
        except SeqvizError as error:
            samples.append(Sample())
            problems += [f"samples[{number}].{problem}" for problem in error.problems]
    try:
        packed = pack_samples(samples, spec.options, spec.special_tokens)
    except SeqvizError as error:
        problems += error.problems
    if problems:
        raise SeqvizError(problems)
    options = spec.options
    batch = CosmosBatch(
        layout=packed.layout,
        pack=packed,
        findings=(*pack_findings(packed), *_dropped_pixels(spec)),
        time_margin=options.unified_3d_mrope_temporal_modality_margin
        * (options.mrope and not options.skip_text_tokens),
        parts=(packed,),
    )
    return with_attention(batch, packed.media, spec.attention, spec.model, release=options.cosmos_release)


def _sample(sample: SampleSpec, spec: Schema, context: PackContext) -> Sample:
    latents: tuple[Shape, ...] = ()
    vision = action = sound = None
    extras: dict[str, Any] = {}
    if clip := sample.vision:
        latents, times = _vision_items(clip, spec)
        vision = _stream(latents[-1][0] // clip.views, clip.fps, clip.condition_frames)
        total = sum(clip.control_weights)
        extras = {
            "views": (clip.views,) * len(latents),
            "times": times,
            "groups": clip.temporal_position_groups,
            "names": tuple(each.name for each in clip.context),
            "weights": tuple(weight / total for weight in clip.control_weights),
        }
    if lidar := sample.lidar:
        extras["lidar_latents"] = tuple(each.latent for each in (*lidar.context, lidar))
        extras["lidar"] = _stream(lidar.latent[0], lidar.fps, lidar.condition_frames)
    # No steps means null slots in supertokens, and no action anywhere else.
    if (steps := sample.action) and (steps.steps or (vision and spec.options.video_temporal_causal)):
        action = _stream(steps.steps, steps.fps, steps.condition_steps, steps.start_frame_offset)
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


def _vision_items(vision: Vision, spec: Schema) -> tuple[tuple[Shape, ...], tuple[tuple[float, ...], ...]]:
    """Each item's latent shape and explicit times, with its cameras end to end."""
    latents, times = [], []
    for number, clip in enumerate((*vision.context, vision)):
        frames, height, width = _latent(clip, spec)
        with error_location("vision" if clip is vision else f"vision.context[{number}]"):
            if own := _times(clip, frames, spec.options):
                frames = len(own)
                limits.require_within(frames * vision.views, limits.FRAME_SEGMENTS, "explicit times", "Use fewer.")
        latents.append((frames * vision.views, height, width))
        times.append(own * vision.views)
    return tuple(latents), tuple(times) if any(times) else ()


def _times(clip: Clip, frames: int, options: Options) -> tuple[float, ...]:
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


def _stream(length: int, fps: float | None, clean: Indexes, offset: int = 0) -> Frames:
    return Frames(length, fps, range(length) if isinstance(clean, str) else clean, offset)


def latent_shape(pixels: Shape, tcf: int, spatial_compression: int) -> Shape:
    frames, height, width = pixels
    return 1 + (frames - 1) // tcf, height // spatial_compression, width // spatial_compression


def _latent(clip: Clip, spec: Schema) -> Shape:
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
    tcf, factor = spec.options.temporal_compression_factor, spec.model.spatial_compression
    for number, sample in enumerate(spec.samples):
        for clip in (*sample.vision.context, sample.vision) if sample.vision else ():
            frames, height, width = clip.pixels or (1, 0, 0)
            lost = {
                "frames": 0 if spec.options.explicit_times else (frames - 1) % tcf,
                "pixel rows": height % factor,
                "pixel columns": width % factor,
            }
            if any(lost.values()):
                listed = ", ".join(f"{count} of its {what}" for what, count in lost.items() if count)
                yield Finding(
                    "pixels-dropped",
                    "note",
                    f"samples[{number}]: the latent of a {frames}×{height}×{width} clip drops {listed}.",
                    f"Use {tcf}k + 1 frames, and a height and width that are multiples of {factor}.",
                    topic="layout",
                )
                return
