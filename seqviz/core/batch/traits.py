"""How a system treats a batch. Code asks for a trait, and never for the system's name."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The conventions of the system or trainer that a batch is for.

    Attributes:
        trains_on_ids: It trains on token ids. If a dump has no ids or labels, they are missing, and a rule says so.
        pre_shifted: A label stands at the token that predicts it, so the model does not shift labels.
        splits: The batch is one sequence of splits, each with an attention mode, within a token budget.
        true_blocks: In a bool mask, true blocks a pair.
        thd: Megatron's THD format: only `cu_seqlens` separates samples, and context parallelism cuts each one.
        counts_positions: Without `position_ids`, the model counts positions along the row.
        resumes: Positions continue from a KV cache, so a sample need not start at 0.
        needs_grids: Image and video placeholders must come with `image_grid_thw` or `video_grid_thw`.
        image_shares_position: All tokens of an image have one position, as in BAGEL.
        clip_shares_position: With one row of positions, all tokens of a clip have one position, as in Cosmos.
        streams: It is a recording of several streams of tokens, or of a generation, and not a batch of text.
    """

    trains_on_ids: bool = False
    pre_shifted: bool = False
    splits: bool = False
    true_blocks: bool = False
    thd: bool = False
    counts_positions: bool = False
    resumes: bool = False
    needs_grids: bool = False
    image_shares_position: bool = False
    clip_shares_position: bool = False
    streams: bool = False
