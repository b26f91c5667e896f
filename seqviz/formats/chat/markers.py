"""Learning a chat template's markers, by rendering conversations whose words are known."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

from pydantic import ValidationError

from seqviz.core.errors import SeqvizError
from seqviz.core.model.turn_markers import Role, TurnMarkers
from seqviz.formats.chat.spans import find_spans
from seqviz.formats.chat.templates import Rendered, render_all
from seqviz.formats.chat.words import TAG

# Words that no template holds, and that none would trim or escape.
_SYSTEM, _ASK, _ANSWER, _ASK_2, _ANSWER_2, _THOUGHT, _TOOL, _ARGUMENT, _RESULT = (f"Qzx{c}" for c in "abcdefghi")
_CALL_ID = "call00001"  # Mistral takes only ids of nine characters
_ROLES: dict[str, Role] = {
    _SYSTEM: "system",
    **dict.fromkeys((_ASK, _ASK_2), "user"),
    **dict.fromkeys((_ANSWER, _ANSWER_2, _ARGUMENT), "assistant"),
    _RESULT: "tool",
}
_PROBE_CHARACTERS = 100_000  # far more than any default system prompt
_ATOM = re.compile(rf"{TAG.pattern}|\w+|.", re.DOTALL)
_THINKING = re.compile(r"</?think>")
_OTHER_ROLES: dict[Role, tuple[str, ...]] = {"system": ("system", "developer"), "tool": ("tool", "ipython")}


def markers_of(template: str, named_tokens: Mapping[str, str]) -> TurnMarkers | None:
    """None for a template that does not render, or whose turns cannot be told apart in its own output."""
    return _learnt(template, tuple(named_tokens.items())) if template else None


@lru_cache(maxsize=64)
def _learnt(template: str, named_tokens: tuple[tuple[str, str], ...]) -> TurnMarkers | None:
    try:
        # The templates of processors want a list of parts in place of a string.
        for in_parts in (False, True):
            jobs = _probes(in_parts)
            results = render_all(template, [dict(named_tokens) | job for job in jobs.values()])
            if any(len(each.text) > _PROBE_CHARACTERS for each in results):
                return None
            probes = dict(zip(jobs, results, strict=True))
            if all(probes["plain"].text.count(word) == 1 for word in (_ASK, _ANSWER, _ASK_2, _ANSWER_2)):
                return _from_probes(probes)
    except (SeqvizError, ValidationError):
        return None
    return None


def _probes(in_parts: bool) -> dict[str, dict[str, Any]]:
    def says(word: str, **more: Any) -> dict[str, Any]:
        return {"role": _ROLES[word], "content": [{"type": "text", "text": word}] if in_parts else word, **more}

    ask = says(_ASK)
    plain = [ask, says(_ANSWER), says(_ASK_2), says(_ANSWER_2)]
    call = {"id": _CALL_ID, "type": "function", "function": {"name": _TOOL, "arguments": {"x": _ARGUMENT}}}
    calling = [ask, {"role": "assistant", "content": [] if in_parts else "", "tool_calls": [call]}]
    return {
        "plain": {"messages": plain},
        "system": {"messages": [says(_SYSTEM), *plain]},
        "question": {"messages": [ask]},
        "prompt": {"messages": [ask], "add_generation_prompt": True},
        "thought": {"messages": [ask, says(_ANSWER, reasoning_content=_THOUGHT, thinking=_THOUGHT)]},
        "call": {"messages": calling},
        "tool": {"messages": [*calling, says(_RESULT, name=_TOOL, tool_call_id=_CALL_ID), says(_ANSWER_2)]},
    }


def _from_probes(probes: Mapping[str, Rendered]) -> TurnMarkers | None:
    texts = {name: each.text for name, each in probes.items()}
    plain, marked = texts["plain"], probes["plain"].marked
    user_end = _question_end(texts)
    header, preambles = _answer_header(texts, user_end)
    # Marks that start inside the header show that the rest of it is the model's to write.
    unmarked = marked[0][0] - plain.rfind(header, 0, plain.index(_ANSWER)) if marked else len(header)
    if 0 < unmarked < len(header):
        header, preambles = header[:unmarked], [header[unmarked:] + each for each in preambles]
    ends = _answer_ends(plain, header)
    user = _after(plain, _ANSWER).removeprefix(ends[0]).lstrip()
    if not header.strip() or not user:
        return None

    headers: dict[Role, list[str]] = {"user": [user], "assistant": [header], **_other_headers(user, texts)}
    every = [each.rstrip() for own in headers.values() for each in own]
    before = plain[: min(plain.index(each) for each in (*every, _ASK) if each in plain)].strip()
    after_system = _after(texts["system"], _SYSTEM)
    system_end = user_end if user_end and user_end in after_system else _first_tag(after_system)
    stop = plain.index(_ANSWER) + len(_ANSWER) + len((ends[0] or _first_tag(user)).rstrip())
    markers = TurnMarkers(
        headers={role: _distinct(own) for role, own in headers.items()},
        ends={
            "assistant": _stripped(ends),
            "user": _stripped([user_end]),
            "system": () if any(each.startswith(system_end.strip()) for each in every) else _stripped([system_end]),
        },
        preambles=_stripped(preambles),
        opening=_shared(before, texts["system"].lstrip() or before) if TAG.match(before) else "",
        marks_header=unmarked <= 0 if marked else None,
        marks_end=any(start < stop <= last for start, last in marked) if marked else None,
    )
    if not _reads(markers, plain) or not _reads(markers, texts["system"]):
        return None
    if _RESULT in texts["tool"] and _ARGUMENT in texts["tool"] and not _reads(markers, texts["tool"], exactly=True):
        with_tools = _with_tools(markers, texts["call"], texts["tool"])
        if all(_reads(with_tools, texts[name]) for name in ("plain", "system", "tool")):
            return with_tools
    return markers


def _question_end(texts: Mapping[str, str]) -> str:
    to_answer = _after(texts["plain"], _ASK)
    end = _shared(to_answer, _after(texts["question"], _ASK))
    if _without_thinking(to_answer.removeprefix(end)).strip():
        return end
    # Either the template always prompts for an answer, or one marker both ends a question and opens its answer.
    return tag if (tag := _first_tag(to_answer)) == _first_tag(_after(texts["plain"], _ANSWER)) else ""


def _answer_header(texts: Mapping[str, str], user_end: str) -> tuple[str, list[str]]:
    """What every answer and the generation prompt start with, and what may follow that."""
    gaps = [_after(texts["plain"], _ASK_2), *(_after(texts[name], _ASK) for name in ("plain", "prompt", "thought"))]
    *leads, call = (gap.removeprefix(user_end).lstrip() for gap in (*gaps, _after(texts["call"], _ASK)))
    header = _without_thinking(_shared(leads[0], *(each for each in (*leads, call) if _shared(each, leads[0]))))
    return header, [each.removeprefix(header) for each in leads if each.startswith(header)]


def _answer_ends(plain: str, header: str) -> list[str]:
    """In the middle of a conversation, and at its end if that differs."""
    to_question, tail = _after(plain, _ANSWER), _after(plain, _ANSWER_2).removesuffix(header)
    end = _shared(to_question, tail)
    if not end.strip() and tail.strip():
        end = _first_tag(to_question)
    if not to_question.removeprefix(end).strip():
        return [""]  # the next header is all that ends an answer
    return [end] if tail.startswith(end) else [end, tail]


def _other_headers(user: str, texts: Mapping[str, str]) -> dict[Role, list[str]]:
    """Most are the user's header with another name in it."""
    found: dict[Role, list[str]] = {}
    for role, names in _OTHER_ROLES.items():
        forms = [user.replace(case("user"), case(name)) for name in names for case in (str.lower, str.upper, str.title)]
        if seen := [form for form in forms if form != user and form.rstrip() in texts[role] + texts["plain"]]:
            found[role] = seen
    tags = TAG.findall(texts["system"].partition(_SYSTEM)[0]) if _SYSTEM in texts["system"] else []
    # A lone tag that opens every conversation is a BOS.
    if "system" not in found and tags and tags[-1] not in user and (len(tags) > 1 or tags[-1] not in texts["plain"]):
        found["system"] = tags[-1:]
    return found


def _with_tools(markers: TurnMarkers, call: str, tool: str) -> TurnMarkers:
    """With what ends a call, what opens its result, and what opens the answer to that."""
    to_result = tool[tool.rindex(_ARGUMENT) : tool.index(_RESULT)].removeprefix(_ARGUMENT)
    to_answer, ends = _after(tool, _RESULT), markers.ends["assistant"]
    closing = next((to_result[: to_result.index(end) + len(end)] for end in ends if end in to_result), "")
    if not closing:
        closing = _shared(to_result, _after(call, _ARGUMENT))
        last = TAG.findall(closing)[-1:]
        has_header = TAG.search(to_result.removeprefix(closing).partition(_TOOL)[0])
        if last and not (has_header and (ends or last[0].startswith("</"))):
            closing = closing[: closing.rindex(last[0])]  # the result's header is what ends the call
        elif ends:
            ends = (*ends, *last)
    header = to_result.removeprefix(closing).partition(_TOOL)[0].partition(_CALL_ID)[0].strip()
    tags = list(TAG.finditer(header))
    if tags and not header.startswith(tags[-1][0]):
        header = header[: tags[-1].end()]
    answers = markers.headers["assistant"]
    if not any(each.rstrip() in to_answer for each in answers):
        answers = (*answers, *TAG.findall(_without_thinking(to_answer))[-1:])
    tools = _distinct([*markers.headers.get("tool", ()), header])
    return TurnMarkers.model_validate(
        markers.model_dump()
        | {
            "headers": markers.headers | {"tool": tools, "assistant": answers},
            "ends": markers.ends | {"assistant": ends},
        }
    )


def _reads(markers: TurnMarkers, text: str, exactly: bool = False) -> bool:
    """Whether the markers give each word of a probe to the right speaker. A prompt's parts may pass as the user's."""
    data = text.encode()
    spans = find_spans(data, markers)
    for word, role in _ROLES.items():
        place = data.find(word.encode())
        span = next((each for each in spans if each.body <= place < each.close), None)
        if place < 0 or (span is None and role == "system"):
            continue
        if span is None or (span.role != role and (exactly or "assistant" in (span.role, role))):
            return False
        if role == "assistant" and _RESULT not in text and data[span.words : span.close].strip() != word.encode():
            return False
    return True


def _after(text: str, word: str) -> str:
    """What the template puts between this word and the next word of the probe."""
    return text.partition(word)[2].partition("Qzx")[0]


def _shared(*texts: str) -> str:
    """Their common start, with no tag or word cut in two."""
    columns = zip(*(_ATOM.findall(text) for text in texts), strict=False)
    return "".join(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))


def _first_tag(text: str) -> str:
    """With the white space before it; empty if the text opens with something else."""
    tag = TAG.match(text, len(text) - len(text.lstrip()))
    return text[: tag.end()] if tag else ""


def _without_thinking(text: str) -> str:
    return _THINKING.split(text)[0]


def _distinct(texts: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for text in texts if text.strip()))


def _stripped(texts: Sequence[str]) -> tuple[str, ...]:
    return _distinct([text.strip() for text in texts])
