"""The records that `pack_input_sequence` takes, under Cosmos's names."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import Tensor


@dataclass
class SequencePlan:
    """Which streams a sample has, and which of their frames are clean (conditioning) and so carry no loss.

    Args:
        has_text: Whether the sample has a caption. It may be false only when text is skipped.
        has_vision: Whether the sample has images or videos.
        condition_frame_indexes_vision: The clean latent frames of the last vision item. Earlier items are all clean.
        share_vision_temporal_positions: Whether all the sample's vision items start at the same time.
        has_action: Whether the sample has actions.
        condition_frame_indexes_action: The clean action steps.
        action_start_frame_offset: How many steps after the video's start the first action lies.
        has_sound: Whether the sample has sound.
        condition_frame_indexes_sound: The clean sound frames.
        vision_temporal_position_groups: A group number or None for each vision item. A group's items share times.
        has_lidar: Whether the sample has LiDAR.
        condition_frame_indexes_lidar: The clean frames of the last LiDAR item.

    Example:
        >>> from seqviz import cosmos
        >>> image_to_video = cosmos.SequencePlan(has_text=True, has_vision=True, condition_frame_indexes_vision=[0])
        >>> image_to_video.has_action
        False
    """

    has_text: bool
    has_vision: bool = False
    condition_frame_indexes_vision: list[int] = field(default_factory=list)
    share_vision_temporal_positions: bool = False
    has_action: bool = False
    condition_frame_indexes_action: list[int] = field(default_factory=list)
    action_start_frame_offset: int = 1
    has_sound: bool = False
    condition_frame_indexes_sound: list[int] = field(default_factory=list)
    vision_temporal_position_groups: list[int | None] | None = None
    has_lidar: bool = False
    condition_frame_indexes_lidar: list[int] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class GenerationDataClean:
    """A batch's latents before noise is added. A list of latents skips the samples that lack its stream.

    Args:
        batch_size: The number of samples.
        is_image_batch: Whether the batch holds images and not videos.
        x0_tokens_vision: The latent of each vision item, as [1, C, T, H, W].
        num_vision_items_per_sample: How many vision items each sample has. None means one each.
        x0_tokens_action: The actions of each sample that has any, as [steps, D]. In supertokens, None gives null slots.
        x0_tokens_sound: The sound latent of each sample that has one, as [C, frames].
        fps_vision: Each sample's video frame rate. In supertokens, the list skips samples without vision.
        fps_action: The rate of each entry of `x0_tokens_action`.
        fps_sound: The rate of each entry of `x0_tokens_sound`.
        action_domain_id: The domain id of each entry of `x0_tokens_action`. It is passed through, and defaults to 0.
        raw_action_dim: The width of each entry's actions before padding. It is passed through.
        num_views_per_vision_item: How many cameras each vision item has. Its latent holds their frames end to end.
        temporal_positions_vision: The explicit time of every latent frame, as a [T] for each vision item.
        x0_tokens_lidar: The latent of each LiDAR item, as [1, C, T, H, W].
        fps_lidar: Each sample's LiDAR sweep rate.
        num_lidar_items_per_sample: How many LiDAR items each sample has. None means one each.
        control_weights: The weights of the context items, as a list for each sample with vision.
        action_valid_mask: Passed through to the packed actions.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> latent = torch.zeros(1, 48, 5, 30, 52)
        >>> data = cosmos.GenerationDataClean(1, is_image_batch=False, x0_tokens_vision=[latent], fps_vision=[24])
    """

    batch_size: int
    is_image_batch: bool
    x0_tokens_vision: Sequence[Tensor] | None = None  # each [1, C, T, H, W]
    num_vision_items_per_sample: Sequence[int] | None = None
    x0_tokens_action: Sequence[Tensor | None] | None = None  # each [steps, D]
    x0_tokens_sound: Sequence[Tensor] | None = None  # each [C, frames]
    fps_vision: Sequence[float | None] | Tensor | None = None
    fps_action: Sequence[float | None] | Tensor | None = None
    fps_sound: Sequence[float | None] | Tensor | None = None
    action_domain_id: Sequence[Tensor] | None = None
    raw_action_dim: Sequence[Any] | None = None
    num_views_per_vision_item: Sequence[int] | None = None  # a latent holds the frames of all its cameras
    temporal_positions_vision: Sequence[Any] | None = None  # each [T]
    x0_tokens_lidar: Sequence[Tensor] | None = None  # each [1, C, T, H, W]
    fps_lidar: Sequence[float | None] | Tensor | None = None
    num_lidar_items_per_sample: Sequence[int] | None = None
    control_weights: Sequence[Sequence[float]] | None = None  # a list for each sample with vision
    action_valid_mask: Any = None
