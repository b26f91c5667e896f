"""Conversations as tokens: rendered by a chat template, cut into turns, and marked for the loss."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout import Finding, Kind, Modality
from seqviz.core.layout.text import TextPart
from seqviz.core.model.turn_markers import TurnMarkers
from seqviz.core.run_lengths import Bools, Ints, find_run, ints, run_starts, runs_to_flags
from seqviz.core.tokenizer import Tokenizer
from seqviz.formats.chat.markers import markers_of
from seqviz.formats.chat.spans import TurnSpan, find_spans
from seqviz.formats.chat.templates import Rendered, render_all
from seqviz.systems.text.estimating import Estimator
from seqviz.systems.text.schema import TEMPLATES, Options, SampleSpec

_TEMPLATE_FOLDER = Path(__file__).with_name("templates")
_DEFAULT_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}  # used when there is no tokenizer
_ESTIMATED = Finding(
    "conversation-estimated",
    "note",
    "Without a tokenizer, the conversations are cut into tokens by estimate, and their ids are made up.",
    "Pick a tokenizer for the true lengths and ids.",
    topic="layout",
)
_NO_TEMPLATE = Finding(
    "chat-template-assumed",
    "note",
    "Neither the config nor a tokenizer gives a chat template, so ChatML is assumed.",
    "Set `options.chat_template`, or pick a tokenizer that has one.",
    topic="layout",
)


def _text_kind(label: str, role: str) -> Kind:
    return Kind(Modality.TEXT, label, "token", role=role)


@dataclass(frozen=True, eq=False)
class Renderer:
    """Turns conversations into tokens with one chat template. Without a tokenizer, it estimates them."""

    options: Options
    tokenizer: Tokenizer | None

    @cached_property
    def _encoder(self) -> Tokenizer | Estimator:
        return self.tokenizer or Estimator()

    @cached_property
    def _requested_template(self) -> str:
        """The name or text of the template that the config or else the tokenizer gives, or "" if neither does."""
        return self.options.chat_template or (self.tokenizer.chat_template if self.tokenizer else "")

    @cached_property
    def _template(self) -> str:
        """The Jinja text to render with."""
        name_or_text = self._requested_template or TEMPLATES[0]
        if name_or_text not in TEMPLATES:
            return name_or_text
        # Every built-in template uses the macro in message.jinja.
        paths = [_TEMPLATE_FOLDER / "message.jinja", _TEMPLATE_FOLDER / f"{name_or_text}.jinja"]
        return "".join(path.read_text(encoding="utf-8") for path in paths)

    @cached_property
    def _named_tokens(self) -> Mapping[str, str]:
        return self.tokenizer.named_tokens if self.tokenizer else _DEFAULT_TOKENS

    @cached_property
    def _markers(self) -> TurnMarkers | None:
        return markers_of(self._template, self._named_tokens)

    def findings(self) -> tuple[Finding, ...]:
        """Give a note for each thing that had to be assumed."""
        findings = []
        if self.tokenizer is None:
            findings.append(_ESTIMATED)
        if not self._requested_template:
            findings.append(_NO_TEMPLATE)
        return tuple(findings)

    def model_config(self) -> dict[str, Any]:
        """Describe the template and its special tokens, for the checks.

        Call this after `render`, because the estimator learns its vocabulary from the conversations.
        """
        model_config: dict[str, Any] = {"chat_template": self._template}
        model_config["assistant_only_loss"] = self.options.trained_turns != "all"
        if markers := self._markers:
            model_config["turn_markers"] = markers.model_dump(mode="json", exclude_defaults=True)
        if isinstance(self._encoder, Tokenizer):
            return model_config | {f"{name}_id": self._encoder.id_of(name) for name in _DEFAULT_TOKENS}

        # Without a tokenizer, the template's markers stand in for BOS and EOS.
        bos = (markers and markers.opening) or _DEFAULT_TOKENS["bos_token"]
        answer_ends = (markers and markers.ends.get("assistant")) or [_DEFAULT_TOKENS["eos_token"]]
        return model_config | {
            "bos_token_id": self._encoder.id_of_text(bos),
            "eos_token_id": [self._encoder.id_of_text(end) for end in answer_ends],
            "token_strings": {self.options.pad_token_id: "<pad>"} | self._encoder.strings,
        }

    def render(self, samples: Mapping[int, SampleSpec]) -> Iterator[tuple[int, list[TextPart]]]:
        """Yield each conversation's number with its tokens, cut into headers, messages and ends of turns."""
        shared_variables = {**self._named_tokens, **self.options.chat_template_kwargs}
        jobs = []
        for sample in samples.values():
            messages = [message.model_dump() for message in sample.messages]
            jobs.append(shared_variables | {"messages": messages, "tools": list(sample.tools) or None})
        with error_location("options.chat_template"):
            results = render_all(self._template, jobs)
        for number, rendered in zip(samples, results, strict=True):
            with error_location(f"samples[{number}].messages"):
                if rendered.error or not rendered.text:
                    raise SeqvizError(
                        f"the chat template refuses these messages ({rendered.error or 'it gives no text'}). Change "
                        "them, or the template."
                    )
                yield number, self._tokenize(rendered)

    def _tokenize(self, rendered: Rendered) -> list[TextPart]:
        """Encode the text, and cut its tokens wherever the part of the turn or the target mask changes."""
        ids, token_spans = self._encoder.encode_with_offsets(rendered.text)
        starts, stops = ints(token_spans).reshape(-1, 2).T  # [tokens], in characters
        turns = self._find_turns(rendered.text)
        is_target = self._target_mask(rendered, turns, starts, stops)

        part_starts, part_names = _parts_of_turns(turns)
        # A token that straddles two parts belongs to the one with its last character.
        part_of_token = find_run(part_starts, np.maximum(stops - 1, starts))
        cuts = [*run_starts(part_of_token, is_target).tolist(), len(ids)]
        parts = []
        for start, stop in pairwise(cuts):
            kind, item = part_names[int(part_of_token[start])]
            parts.append(TextPart(kind, item, ints(ids[start:stop]), bool(is_target[start])))
        return parts

    def _find_turns(self, text: str) -> list[TurnSpan]:
        """Find the turns, with offsets in characters as tokens have them. `find_spans` counts in bytes."""
        if not self._markers:
            return []
        data = text.encode()
        starts_character = np.frombuffer(data, dtype=np.uint8) >> 6 != 0b10  # UTF-8 continues with 10xxxxxx
        characters_before = np.cumsum(np.append(0, starts_character))  # [bytes + 1]
        return [
            TurnSpan(role, *characters_before[byte_offsets].tolist())
            for role, *byte_offsets in find_spans(data, self._markers)
        ]

    def _target_mask(self, rendered: Rendered, turns: Sequence[TurnSpan], starts: Ints, stops: Ints) -> Bools:
        """Say which tokens the loss predicts.

        A template's `{% generation %}` marks decide, as they do in TRL. Without any, the targets are the assistant's
        messages with their end markers.
        """
        trained_turns = self.options.trained_turns
        if trained_turns == "all":
            return np.ones(len(starts), dtype=bool)
        if not rendered.marked and not self._markers:
            raise SeqvizError(
                "the answers cannot be told apart in the text that the chat template renders. Put `{% generation %}` "
                "marks in the template, or set `options.train_on: all`."
            )
        answers = [turn for turn in turns if turn.role == "assistant"]
        ranges = list(rendered.marked) or [(answer.body, answer.stop) for answer in answers]
        if trained_turns == "last_assistant":
            ranges = [(start, stop) for start, stop in ranges if stop > answers[-1].body] if answers else ranges[-1:]

        # A token is a target if any of its characters lies in one of the ranges.
        range_starts, range_stops = ints(ranges).reshape(-1, 2).T
        in_range = runs_to_flags(range_starts, range_stops, len(rendered.text) + 1)
        count_before = np.append(0, np.cumsum(in_range))
        return count_before[np.maximum(stops, starts + 1)] > count_before[starts]


def _parts_of_turns(turns: Sequence[TurnSpan]) -> tuple[Ints, list[tuple[Kind, int]]]:
    """Cut each turn into its header, its message and its end marker.

    Returns:
        The character at which each part starts; and each part's kind, with the number of its turn among those of the
        same role. The Compare page matches a message under two templates by that kind and number.
    """
    starts = [0]
    names = [(_text_kind("template", "opening"), 0)]
    turns_seen = Counter[str]()
    for turn in turns:
        role, number = turn.role, turns_seen[turn.role]
        turns_seen[role] += 1
        starts += [turn.start, turn.words, turn.close]
        names += [
            (_text_kind("header", f"{role} header"), number),
            (_text_kind(role, role), number),
            (_text_kind("end of turn", f"{role} end"), number),
        ]
    return ints(starts), names
