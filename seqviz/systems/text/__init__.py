"""Text batches for causal language models.

This system packs `layout: tokens` configs: prompts and answers, or conversations, as padded, padding-free or
concatenated rows. Its `dumps` package reads the batches that text trainers make.
"""

from seqviz.core.registry import Packer, Page, System

SYSTEM = System(
    name="text",
    findings=("chat-template-assumed", "conversation-estimated", "label-shift-assumed"),
    packers={
        "tokens": Packer(
            f"{__name__}.schema:Schema", f"{__name__}.configured:pack", switches=f"{__name__}.switches:switches"
        )
    },
    samples={"chat-": "Chat, preferences and rollouts", "tokens-": "Text batches"},
    contributions={"recording.text_checks": "seqviz.checks.doctor:run_rules"},
    defaults={"transcript.sample": "chat-fine-tuning"},
    pages=(
        Page(
            title="Tokens",
            about="four ways to batch",
            hint="The same samples batched four ways: the rows above, their mask below. Hatching is a wasted slot; "
            "red is one sample reading another.",
            draw=f"{__name__}.page:tokens_page",
            applies=lambda batch: batch.system == "tokens",
            otherwise="This page compares ways to batch prompts and answers (`layout: tokens`).",
            sample="tokens-right-padded",
        ),
    ),
    conventions=(
        f"{__name__}.dumps.supervised:TRANSFORMERS",
        f"{__name__}.dumps.supervised:MEGATRON",
        f"{__name__}.dumps.supervised:NEMO",
        f"{__name__}.dumps.supervised:SWIFT_ON_MEGATRON",
        f"{__name__}.dumps.supervised:OPENRLHF",
        f"{__name__}.dumps.supervised:TORCHTITAN",
        f"{__name__}.dumps.supervised:TORCHTUNE",
        f"{__name__}.dumps.supervised:UNSLOTH",
        f"{__name__}.dumps.supervised:INPUTS_AND_TARGETS",
        f"{__name__}.dumps.pairs:PAIRS",
        f"{__name__}.dumps.pairs:TRL_PAIRS",
        f"{__name__}.dumps.pairs:TORCHTUNE_PAIRS",
        f"{__name__}.dumps.rollouts:TRL_ROLLOUTS",
        f"{__name__}.dumps.rollouts:VERL",
    ),
)
