"""Prompts and answers as padded, padding-free or concatenated rows; the dumps of text trainers."""

from seqviz.core.registry import Packer, Page, System

SYSTEM = System(
    name="text",
    packers={
        "tokens": Packer(
            f"{__name__}.schema:Schema", f"{__name__}.configured:pack", switches=f"{__name__}.switches:switches"
        )
    },
    samples={"chat-": "Chat, preferences and rollouts", "tokens-": "Text batches"},
    defaults={"transcript.sample": "chat-fine-tuning"},
    pages=(
        Page(
            title="Tokens",
            icon="notes",
            hint="The same samples batched four ways: the rows above, their mask below. Hatching is a wasted slot; "
            "red is one sample reading another.",
            draw=f"{__name__}.page:tokens_page",
            applies=lambda batch: batch.system == "tokens",
            otherwise="This page compares ways to batch prompts and answers (`layout: tokens`).",
            sample="tokens-right-padded",
        ),
    ),
    conventions=tuple(
        f"{__name__}.dumps.{module}:{name}"
        for module, names in {
            "supervised": ("TRANSFORMERS", "MEGATRON", "NEMO", "TORCHTITAN", "TORCHTUNE", "UNSLOTH"),
            "pairs": ("PAIRS", "TRL_PAIRS"),
            "rollouts": ("TRL_ROLLOUTS", "VERL"),
        }.items()
        for name in names
    ),
)
