"""The turn markers of widely used chat formats, for a batch that comes without its chat template."""

from seqviz.core.model.turn_markers import Role, TurnMarkers


def _with_role_names(header: str, *ends: str, opening: str = "", assistant_name: str = "assistant") -> TurnMarkers:
    """Build the markers of a format whose headers differ only in the role's name, which fills `{}` in `header`."""
    names: dict[Role, tuple[str, ...]] = {
        "system": ("system", "developer"),
        "user": ("user",),
        "assistant": (assistant_name,),
        "tool": ("tool", "ipython"),
    }
    headers = {role: tuple(header.format(name) for name in role_names) for role, role_names in names.items()}
    return TurnMarkers(headers=headers, ends=dict.fromkeys(names, ends), opening=opening)


def _add_headers(markers: TurnMarkers, **extra: tuple[str, ...]) -> TurnMarkers:
    headers = {role: (*existing, *extra.get(role, ())) for role, existing in markers.headers.items()}
    return markers.model_copy(update={"headers": headers})


# The first format that fits a batch is used, so one whose headers extend another's must come before it.
FORMATS: dict[str, TurnMarkers] = {
    "Phi-4": _with_role_names("<|im_start|>{}<|im_sep|>", "<|im_end|>"),
    "ChatML": _add_headers(
        _with_role_names("<|im_start|>{}\n", "<|im_end|>", "<|endoftext|>"),
        tool=("<|im_start|>user\n<tool_response>", "<|im_start|>environment\n"),
    ),
    "Llama 3": _with_role_names(
        "<|start_header_id|>{}<|end_header_id|>\n\n", "<|eot_id|>", "<|eom_id|>", opening="<|begin_of_text|>"
    ),
    "Gemma": _with_role_names("<start_of_turn>{}\n", "<end_of_turn>", opening="<bos>", assistant_name="model"),
    "Gemma 4": _add_headers(
        _with_role_names("<|turn>{}\n", "<turn|>", opening="<bos>", assistant_name="model"),
        tool=("<|tool_response>",),
        assistant=("<tool_response|>",),
    ).model_copy(update={"preambles": ("<|channel>thought\n<channel|>", "<|channel>thought")}),
    "harmony": TurnMarkers(
        headers={
            "system": ("<|start|>system<|message|>", "<|start|>developer<|message|>"),
            "user": ("<|start|>user<|message|>",),
            "assistant": ("<|start|>assistant",),
            "tool": ("<|start|>functions.", "<|start|>tool"),
        },
        ends={
            "system": ("<|end|>", "<|eot|>"),
            "user": ("<|end|>", "<|eot|>"),
            "assistant": ("<|end|>", "<|return|>", "<|call|>", "<|eot|>", "<|eom|>"),
        },
        preambles=("<|channel|>final<|message|>", "<|channel|>analysis<|message|>", "to=user<|message|>"),
    ),
    "Phi-3": _with_role_names("<|{}|>\n", "<|end|>"),
    "Zephyr": _with_role_names("<|{}|>\n", "</s>"),
    "GLM": _add_headers(_with_role_names("<|{}|>", opening="[gMASK]<sop>"), tool=("<|observation|>",)),
    "DeepSeek": TurnMarkers(
        headers={
            "user": ("<｜User｜>",),
            "assistant": ("<｜Assistant｜>", "<｜tool▁outputs▁end｜>"),
            "tool": ("<｜tool▁outputs▁begin｜>",),
        },
        ends={"assistant": ("<｜end▁of▁sentence｜>",)},
        opening="<｜begin▁of▁sentence｜>",
    ),
    "Cohere": TurnMarkers(
        headers={
            "system": ("<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>",),
            "user": ("<|START_OF_TURN_TOKEN|><|USER_TOKEN|>",),
            "assistant": ("<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",),
        },
        ends=dict.fromkeys(("system", "user", "assistant"), ("<|END_OF_TURN_TOKEN|>",)),
        preambles=("<|START_RESPONSE|>",),
        opening="<BOS_TOKEN>",
    ),
    # Llama 2 puts a BOS before every question, so here a BOS opens no conversation.
    "Mistral": TurnMarkers(
        headers={
            "system": ("[SYSTEM_PROMPT]",),
            "user": ("[INST]", "<s>[INST]", "<s> [INST]"),
            "assistant": ("[/INST]", "[/TOOL_RESULTS]"),
            "tool": ("[TOOL_RESULTS]",),
        },
        ends={"system": ("[/SYSTEM_PROMPT]",), "assistant": ("</s>",)},
    ),
}

# Just enough of three vocabularies to find turns with no tokenizer. A vocabulary is recognised by its key, which is
# the ids of its assistant header.
VOCABULARIES: dict[tuple[int, ...], dict[int, str]] = {
    # Qwen
    (151644, 77091, 198): {
        151643: "<|endoftext|>",
        151644: "<|im_start|>",
        151645: "<|im_end|>",
        151665: "<tool_response>",
        151667: "<think>",
        151668: "</think>",
        198: "\n",
        271: "\n\n",
        872: "user",
        8948: "system",
        77091: "assistant",
    },
    # Llama 3
    (128006, 78191, 128007): {
        128000: "<|begin_of_text|>",
        128006: "<|start_header_id|>",
        128007: "<|end_header_id|>",
        128008: "<|eom_id|>",
        128009: "<|eot_id|>",
        271: "\n\n",
        882: "user",
        9125: "system",
        78191: "assistant",
    },
    # Gemma 3
    (105, 4368, 107): {
        2: "<bos>",
        105: "<start_of_turn>",
        106: "<end_of_turn>",
        107: "\n",
        2364: "user",
        4368: "model",
    },
}

# The usual texts of media placeholders. Most tokenizers do not name these tokens: only their processor does.
PLACEHOLDERS = {
    "image_token": ("<|image_pad|>", "<image_soft_token>", "<|IMAGE|>", "<|image|>", "<image>", "[IMG]"),
    "video_token": ("<|video_pad|>", "<|VIDEO|>", "<|video|>", "<video>"),
    "audio_token": ("<|audio_pad|>", "<audio_soft_token>", "<|AUDIO|>", "<|audio|>"),
}
