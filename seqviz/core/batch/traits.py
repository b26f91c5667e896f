"""How a system treats a batch. Code asks for a trait, and never for the system's name."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Traits:
    trains_on_ids: bool = False  # a dump that lacks ids or labels was not read whole
    pre_shifted: bool = False  # a label stands at the token that predicts it
    splits: bool = False  # one sequence of splits, each with its mode, within a token budget
    true_blocks: bool = False  # in a bool mask
    thd: bool = False  # only offsets separate documents, and context parallelism cuts each segment
    counts_positions: bool = False  # without position_ids, the model counts along the row
    resumes: bool = False  # positions go on from a KV cache, so no document need restart them
    needs_grids: bool = False  # placeholders come with `*_grid_thw`
    image_shares_position: bool = False  # as in BAGEL
    clip_shares_position: bool = False  # with one row of positions, as in Cosmos
