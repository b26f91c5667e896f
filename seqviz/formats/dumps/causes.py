"""The known reasons why attention crosses between the samples of a dump, each with its explanation and fix."""

from enum import Enum, auto


class LeakCause(Enum):
    """Why a kernel may attend across samples. `CAUSES` gives each one's explanation and fix."""

    KEY_MASK = auto()
    CACHE = auto()
    POSITIONS = auto()
    NO_TEXT_ROW = auto()
    OFFSETS = auto()
    NUMBERS = auto()
    SAMPLE_LENS = auto()
    NUMBERS_AS_BOOL = auto()
    OFFSETS_ALONE = auto()
    SEVERAL_ROWS = auto()
    LOWEST_POSITION = auto()
    NEVER_READS_POSITIONS = auto()
    POSITION_ZERO = auto()
    NO_THD = auto()
    BOOL_UNDER_EAGER = auto()
    IGNORES_4D_MASK = auto()
    RECURRENT = auto()
    CONVOLUTION = auto()
    FUSED = auto()


CAUSES = {
    LeakCause.KEY_MASK: (
        "A 2D attention_mask turns off the detection of boundaries",
        "Leave attention_mask out of a packed batch, or give a block-diagonal 4D one.",
    ),
    LeakCause.CACHE: (
        "With use_cache=True, transformers ignores packed boundaries outside flash attention",
        "Pass use_cache=False.",
    ),
    LeakCause.POSITIONS: (
        "This attention reads boundaries from position_ids, which do not show them",
        "Restart position_ids at each sample.",
    ),
    LeakCause.NO_TEXT_ROW: (
        "Boundaries are read from a text row that position_ids lack",
        "Give four rows, the text row first.",
    ),
    LeakCause.OFFSETS: ("The offsets miss a boundary", "Put the start of every sample and row in the offsets."),
    LeakCause.NUMBERS: ("The mask gives two samples one number", "Give each sample a number of its own."),
    LeakCause.SAMPLE_LENS: ("sample_lens joins samples whose positions restart", "Give each sample its own entry."),
    LeakCause.NUMBERS_AS_BOOL: (
        "transformers casts a 2D attention_mask to bool, so its numbers separate nothing",
        "Leave the mask out and restart position_ids. If your trainer patches attention to read the numbers, put "
        "`neat_packing: true` in the context.",
    ),
    LeakCause.OFFSETS_ALONE: (
        "Flash attention uses the offsets only where all of cu_seq_lens_q/k and max_length_q/k come",
        "Give all four.",
    ),
    LeakCause.SEVERAL_ROWS: (
        "Flash attention reads boundaries from position_ids only in a batch of one row",
        "Flatten the batch to one row, or give cu_seq_lens_q/k and max_length_q/k.",
    ),
    LeakCause.LOWEST_POSITION: (
        "Flash attention starts a segment only where a position is the batch's lowest",
        "Start every sample at position 0, or give cu_seq_lens_q/k and max_length_q/k.",
    ),
    LeakCause.NEVER_READS_POSITIONS: (
        "Under this kernel, this architecture does not look for boundaries in position_ids",
        "Give each sample a row of its own, or pick a kernel that docs/reference/architectures.md lists for it.",
    ),
    LeakCause.POSITION_ZERO: (
        "This framework starts a sample only where the position is 0",
        "Start every sample at position 0.",
    ),
    LeakCause.NO_THD: (
        "Megatron's GPT layers run a causal mask and ignore attention_mask",
        "Pack in THD form, with cu_seqlens in packed_seq_params.",
    ),
    LeakCause.BOOL_UNDER_EAGER: (
        "Eager attention adds a bool 4D mask to the scores, where it hides nothing",
        "Use 0.0 to keep a pair and the dtype's lowest value to block it.",
    ),
    LeakCause.IGNORES_4D_MASK: (
        "This architecture does not apply a 4D attention_mask as it is given",
        "Give each sample a row of its own.",
    ),
    LeakCause.RECURRENT: (
        "A recurrent state carries on across samples, whatever the mask",
        "Give each sample a row of its own, or use fused kernels with both seq_idx and cu_seq_lens_q/k.",
    ),
    LeakCause.CONVOLUTION: (
        "A convolution reaches back across samples, whatever the mask",
        "Give each sample a row of its own, or use fused kernels with both seq_idx and cu_seq_lens_q/k.",
    ),
    LeakCause.FUSED: (
        "Unless fused kernels run and honour seq_idx and the offsets, a state carries on across samples",
        "Check on your own device with `seqviz.check(batch, model=model)`.",
    ),
}
