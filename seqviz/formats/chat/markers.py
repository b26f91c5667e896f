r"""Learn a chat template's turn markers: the strings that it puts before and after each message.

A template is a program, so its markers cannot be read from its source. We render a few small conversations, called
probes, in which every message is one made-up word. Whatever appears between two such words came from the template.
For example, ChatML renders a question and its answer as

    <|im_start|>user\nQzxb<|im_end|>\n<|im_start|>assistant\nQzxc<|im_end|>\n

Comparing this with the question alone shows that `<|im_end|>` ends a question, and so that `<|im_start|>assistant\n`
is the header of an answer. Last, we check the markers by finding the probes' turns with them.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from seqviz.core.errors import SeqvizError
from seqviz.core.model.turn_markers import Role, TurnMarkers
from seqviz.formats.chat.spans import find_spans
from seqviz.formats.chat.templates import Rendered, render_all
from seqviz.formats.chat.words import TAG

# The probes' words. No template contains them, and none would trim or escape them.
_WORD_PREFIX = "Qzx"
_SYSTEM = "Qzxa"
_QUESTION = "Qzxb"
_ANSWER = "Qzxc"
_QUESTION_2 = "Qzxd"
_ANSWER_2 = "Qzxe"
_THOUGHT = "Qzxf"
_TOOL_NAME = "Qzxg"
_TOOL_ARGUMENT = "Qzxh"
_TOOL_RESULT = "Qzxi"
_CALL_ID = "call00001"  # Mistral accepts only ids of nine characters

_ROLE_OF_WORD: dict[str, Role] = {
    _SYSTEM: "system",
    _QUESTION: "user",
    _QUESTION_2: "user",
    _ANSWER: "assistant",
    _ANSWER_2: "assistant",
    _TOOL_ARGUMENT: "assistant",
    _TOOL_RESULT: "tool",
}
# What templates call these roles in their headers.
_ROLE_NAMES: dict[Role, tuple[str, ...]] = {"system": ("system", "developer"), "tool": ("tool", "ipython")}

_MAX_PROBE_CHARACTERS = 100_000  # far more than any default system prompt
_TAG_WORD_OR_CHARACTER = re.compile(rf"{TAG.pattern}|\w+|.", re.DOTALL)
_THINKING_TAG = re.compile(r"</?think>")


def markers_of(template: str, named_tokens: Mapping[str, str]) -> TurnMarkers | None:
    """Learn the turn markers of a chat template.

    `named_tokens` are the special tokens that the template may print, such as `{"eos_token": "</s>"}`. The result is
    None if the template is empty or does not render, or if its turns cannot be told apart in what it renders.
    """
    if not template:
        return None
    return _learn_markers(template, tuple(named_tokens.items()))


@lru_cache(maxsize=64)  # every batch of a run has the same template
def _learn_markers(template: str, named_tokens: tuple[tuple[str, str], ...]) -> TurnMarkers | None:
    try:
        # The template of a multimodal processor wants each message's content as a list of parts, not a string.
        for content_as_parts in (False, True):
            probes = _probes(content_as_parts)
            results = render_all(template, [dict(named_tokens) | variables for variables in probes.values()])
            if any(len(result.text) > _MAX_PROBE_CHARACTERS for result in results):
                return None
            rendered = dict(zip(probes, results, strict=True))
            if all(rendered["plain"].text.count(word) == 1 for word in (_QUESTION, _ANSWER, _QUESTION_2, _ANSWER_2)):
                return _markers_from_probes(rendered)
    except (SeqvizError, ValidationError):
        return None
    return None


def _probes(content_as_parts: bool) -> dict[str, dict[str, Any]]:
    """Return the template's variables for each probe, by the probe's name."""

    def message(word: str, **extra_fields: Any) -> dict[str, Any]:
        content = [{"type": "text", "text": word}] if content_as_parts else word
        return {"role": _ROLE_OF_WORD[word], "content": content, **extra_fields}

    question = message(_QUESTION)
    two_exchanges = [question, message(_ANSWER), message(_QUESTION_2), message(_ANSWER_2)]
    call = {"id": _CALL_ID, "type": "function", "function": {"name": _TOOL_NAME, "arguments": {"x": _TOOL_ARGUMENT}}}
    tool_call = {"role": "assistant", "content": [] if content_as_parts else "", "tool_calls": [call]}
    tool_result = message(_TOOL_RESULT, name=_TOOL_NAME, tool_call_id=_CALL_ID)
    return {
        "plain": {"messages": two_exchanges},
        "system": {"messages": [message(_SYSTEM), *two_exchanges]},
        "question": {"messages": [question]},
        "prompt": {"messages": [question], "add_generation_prompt": True},
        "thought": {"messages": [question, message(_ANSWER, reasoning_content=_THOUGHT, thinking=_THOUGHT)]},
        "call": {"messages": [question, tool_call]},
        "tool": {"messages": [question, tool_call, tool_result, message(_ANSWER_2)]},
    }


def _markers_from_probes(rendered: Mapping[str, Rendered]) -> TurnMarkers | None:
    texts = {name: probe.text for name, probe in rendered.items()}
    plain, generation_spans = texts["plain"], rendered["plain"].marked

    question_end = _question_end(texts)
    answer_header, preambles = _answer_header_and_preambles(texts, question_end)
    header_is_marked = None
    if generation_spans:
        header_start = plain.rfind(answer_header, 0, plain.index(_ANSWER))
        unmarked_length = generation_spans[0][0] - header_start
        header_is_marked = unmarked_length <= 0
        # If `{% generation %}` opens inside the header, the model writes the rest of it, so that is a preamble.
        if 0 < unmarked_length < len(answer_header):
            preambles = [answer_header[unmarked_length:] + preamble for preamble in preambles]
            answer_header = answer_header[:unmarked_length]
    answer_ends = _answer_ends(plain, answer_header)
    user_header = _gap_after(plain, _ANSWER).removeprefix(answer_ends[0]).lstrip()
    if not answer_header.strip() or not user_header:
        return None

    end_is_marked = None
    if generation_spans:
        end_marker = (answer_ends[0] or _leading_tag(user_header)).rstrip()
        answer_stop = plain.index(_ANSWER) + len(_ANSWER) + len(end_marker)
        end_is_marked = any(start < answer_stop <= stop for start, stop in generation_spans)

    headers: dict[Role, list[str]] = {"user": [user_header], "assistant": [answer_header]}
    headers |= _system_and_tool_headers(user_header, texts)
    all_headers = [header.rstrip() for role_headers in headers.values() for header in role_headers]
    markers = TurnMarkers(
        headers={role: _distinct(role_headers) for role, role_headers in headers.items()},
        ends={
            "assistant": _distinct_stripped(answer_ends),
            "user": _distinct_stripped([question_end]),
            "system": _system_ends(texts, question_end, all_headers),
        },
        preambles=_distinct_stripped(preambles),
        opening=_opening(texts, all_headers),
        marks_header=header_is_marked,
        marks_end=end_is_marked,
    )
    if not _finds_speakers(markers, plain) or not _finds_speakers(markers, texts["system"]):
        return None

    renders_tools = _TOOL_RESULT in texts["tool"] and _TOOL_ARGUMENT in texts["tool"]
    if renders_tools and not _finds_speakers(markers, texts["tool"], exact_roles=True):
        with_tools = _add_tool_markers(markers, texts)
        if all(_finds_speakers(with_tools, texts[name]) for name in ("plain", "system", "tool")):
            return with_tools
    return markers


def _question_end(texts: Mapping[str, str]) -> str:
    """Find the marker that ends a question: what follows a question whether or not it is answered."""
    before_answer = _gap_after(texts["plain"], _QUESTION)
    end = _common_prefix(before_answer, _gap_after(texts["question"], _QUESTION))
    if _before_thinking(before_answer.removeprefix(end)).strip():
        return end
    # That leaves nothing to be the answer's header. Either the template always adds a generation prompt, and the end
    # marker is the tag that also follows an answer, or one marker both ends a question and opens its answer.
    tag = _leading_tag(before_answer)
    return tag if tag == _leading_tag(_gap_after(texts["plain"], _ANSWER)) else ""


def _answer_header_and_preambles(texts: Mapping[str, str], question_end: str) -> tuple[str, list[str]]:
    """Find the header that starts every answer, and the preambles that may come between it and the answer's words.

    A preamble is text that only some answers get, such as the empty thinking block that Qwen3 gives the last one.
    """

    def text_before_answer(probe: str, question: str = _QUESTION) -> str:
        return _gap_after(texts[probe], question).removeprefix(question_end).lstrip()

    last_answer = text_before_answer("plain", _QUESTION_2)
    variants = [last_answer, text_before_answer("plain"), text_before_answer("prompt"), text_before_answer("thought")]
    # A variant with nothing in common, as from a probe that the template refused, would leave no header at all.
    related = [text for text in (*variants, text_before_answer("call")) if _common_prefix(text, last_answer)]
    header = _before_thinking(_common_prefix(last_answer, *related))
    return header, [text.removeprefix(header) for text in variants if text.startswith(header)]


def _answer_ends(plain: str, answer_header: str) -> list[str]:
    """Find the marker that ends an answer in mid-conversation, and then the last answer's if that differs."""
    before_question = _gap_after(plain, _ANSWER)
    after_last_answer = _gap_after(plain, _ANSWER_2).removesuffix(answer_header)
    end = _common_prefix(before_question, after_last_answer)
    if not end.strip() and after_last_answer.strip():
        end = _leading_tag(before_question)
    if not before_question.removeprefix(end).strip():
        return [""]  # only the next question's header ends an answer
    if after_last_answer.startswith(end):
        return [end]
    return [end, after_last_answer]


def _system_and_tool_headers(user_header: str, texts: Mapping[str, str]) -> dict[Role, list[str]]:
    """Find the other roles' headers. Most are the user's header with another role's name in place of "user"."""
    headers: dict[Role, list[str]] = {}
    for role, names in _ROLE_NAMES.items():
        for name in names:
            for change_case in (str.lower, str.upper, str.title):
                guess = user_header.replace(change_case("user"), change_case(name))
                if guess != user_header and guess.rstrip() in texts[role] + texts["plain"]:
                    headers.setdefault(role, []).append(guess)

    if "system" not in headers and _SYSTEM in texts["system"]:
        # Take the last tag before the system prompt, unless it is alone and opens every conversation: that is a BOS.
        tags = TAG.findall(texts["system"].partition(_SYSTEM)[0])
        is_bos = len(tags) == 1 and tags[0] in texts["plain"]
        if tags and not is_bos and tags[-1] not in user_header:
            headers["system"] = [tags[-1]]
    return headers


def _system_ends(texts: Mapping[str, str], question_end: str, all_headers: Sequence[str]) -> tuple[str, ...]:
    """Find the marker that ends a system prompt. There is none if the next turn's header follows at once."""
    gap = _gap_after(texts["system"], _SYSTEM)
    end = question_end if question_end and question_end in gap else _leading_tag(gap)
    if any(header.startswith(end.strip()) for header in all_headers):
        return ()
    return _distinct_stripped([end])


def _opening(texts: Mapping[str, str], all_headers: Sequence[str]) -> str:
    """Find what every conversation starts with, before its first header. This is usually a BOS."""
    plain = texts["plain"]
    first_turn = min(plain.index(text) for text in (*all_headers, _QUESTION) if text in plain)
    before_turns = plain[:first_turn].strip()
    if not TAG.match(before_turns):
        return ""
    # Comparing with a conversation that has its own system prompt drops the template's default one.
    return _common_prefix(before_turns, texts["system"].lstrip() or before_turns)


def _add_tool_markers(markers: TurnMarkers, texts: Mapping[str, str]) -> TurnMarkers:
    """Add the markers that end a tool call, open its result, and open the answer that follows the result."""
    tool_probe = texts["tool"]
    call_to_result = tool_probe[tool_probe.rindex(_TOOL_ARGUMENT) : tool_probe.index(_TOOL_RESULT)]
    call_to_result = call_to_result.removeprefix(_TOOL_ARGUMENT)

    # Split that text into the rest of the call, and the header of its result.
    answer_ends = markers.ends["assistant"]
    rest_of_call = ""
    for end in answer_ends:
        if end in call_to_result:
            rest_of_call = call_to_result[: call_to_result.index(end) + len(end)]
            break
    if not rest_of_call:
        # A call does not end as an answer does, so see what follows a call that has no result.
        rest_of_call = _common_prefix(call_to_result, _gap_after(texts["call"], _TOOL_ARGUMENT))
        if call_tags := TAG.findall(rest_of_call):
            last_tag = call_tags[-1]
            result_has_header = TAG.search(call_to_result.removeprefix(rest_of_call).partition(_TOOL_NAME)[0])
            last_tag_ends_call = result_has_header and (answer_ends or last_tag.startswith("</"))
            if not last_tag_ends_call:
                rest_of_call = rest_of_call[: rest_of_call.rindex(last_tag)]  # the tag opens the result
            elif answer_ends:
                answer_ends = (*answer_ends, last_tag)

    # The tool's name and the call's id vary, so the header stops before them.
    result_header = call_to_result.removeprefix(rest_of_call).partition(_TOOL_NAME)[0].partition(_CALL_ID)[0].strip()
    header_tags = list(TAG.finditer(result_header))
    if header_tags and not result_header.startswith(header_tags[-1][0]):
        result_header = result_header[: header_tags[-1].end()]

    # Some templates resume the answer with no header. Then the last tag after the result serves as one.
    answer_headers = markers.headers["assistant"]
    result_to_answer = _gap_after(tool_probe, _TOOL_RESULT)
    if not any(header.rstrip() in result_to_answer for header in answer_headers):
        answer_headers = (*answer_headers, *TAG.findall(_before_thinking(result_to_answer))[-1:])

    tool_headers = _distinct([*markers.headers.get("tool", ()), result_header])
    changes = {
        "headers": markers.headers | {"tool": tool_headers, "assistant": answer_headers},
        "ends": markers.ends | {"assistant": answer_ends},
    }
    return TurnMarkers.model_validate(markers.model_dump() | changes)


def _finds_speakers(markers: TurnMarkers, probe: str, exact_roles: bool = False) -> bool:
    """Check that the markers put each word of a rendered probe in a turn of the right role.

    Unless `exact_roles` is set, only the assistant must be told from the rest, since many templates write a system
    prompt or a tool's result inside a user's turn.
    """
    data = probe.encode()
    spans = find_spans(data, markers)
    for word, role in _ROLE_OF_WORD.items():
        offset = data.find(word.encode())
        if offset < 0:
            continue
        span = next((span for span in spans if span.body <= offset < span.close), None)
        if span is None:
            if role == "system":
                continue  # a system prompt may come before any header
            return False
        if span.role != role and (exact_roles or "assistant" in (span.role, role)):
            return False
        # An answer must be its word and nothing more, except where tool calls add their own syntax.
        answer = data[span.words : span.close].strip()
        if role == "assistant" and _TOOL_RESULT not in probe and answer != word.encode():
            return False
    return True


def _gap_after(probe: str, word: str) -> str:
    """Return what the template wrote between this word and the probe's next word, or the probe's end."""
    return probe.partition(word)[2].partition(_WORD_PREFIX)[0]


def _common_prefix(*texts: str) -> str:
    """Return the texts' common start, never cutting a tag or a word: `<|a|><|b|>` and `<|a|><|c|>` give `<|a|>`."""
    prefix = []
    for pieces in zip(*(_TAG_WORD_OR_CHARACTER.findall(text) for text in texts), strict=False):
        if len(set(pieces)) > 1:
            break
        prefix.append(pieces[0])
    return "".join(prefix)


def _leading_tag(text: str) -> str:
    """Return the tag that starts the text, with any white space before it, or "" if something else starts it."""
    tag = TAG.match(text, len(text) - len(text.lstrip()))
    return text[: tag.end()] if tag else ""


def _before_thinking(text: str) -> str:
    return _THINKING_TAG.split(text)[0]


def _distinct(texts: Sequence[str]) -> tuple[str, ...]:
    """Drop repeated and blank texts, and keep the order."""
    return tuple(dict.fromkeys(text for text in texts if text.strip()))


def _distinct_stripped(texts: Sequence[str]) -> tuple[str, ...]:
    return _distinct([text.strip() for text in texts])
