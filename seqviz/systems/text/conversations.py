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

_FOLDER = Path(__file__).with_name("templates")
_NAMED_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}  # for a template that names them, without a tokenizer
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


def _kind(label: str, role: str) -> Kind:
    return Kind(Modality.TEXT, label, "token", role=role)


@dataclass(frozen=True, eq=False)
class Renderer:
    options: Options
    tokenizer: Tokenizer | None

    @cached_property
    def _encoder(self) -> Tokenizer | Estimator:
        return self.tokenizer or Estimator()

    @cached_property
    def _chosen(self) -> str:
        return self.options.chat_template or (self.tokenizer.chat_template if self.tokenizer else "")

    @cached_property
    def _template(self) -> str:
        if (name := self._chosen or TEMPLATES[0]) not in TEMPLATES:
            return name
        return "".join((_FOLDER / f"{each}.jinja").read_text(encoding="utf-8") for each in ("message", name))

    @cached_property
    def _named_tokens(self) -> Mapping[str, str]:
        return self.tokenizer.named_tokens if self.tokenizer else _NAMED_TOKENS

    @cached_property
    def _markers(self) -> TurnMarkers | None:
        return markers_of(self._template, self._named_tokens)

    def findings(self) -> tuple[Finding, ...]:
        return (_ESTIMATED,) * (self.tokenizer is None) + (_NO_TEMPLATE,) * (not self._chosen)

    def model_config(self) -> dict[str, Any]:
        """Ask after the conversations are encoded, since the estimator learns its words from them."""
        model_config: dict[str, Any] = {"chat_template": self._template}
        model_config["assistant_only_loss"] = self.options.trained_turns != "all"
        if markers := self._markers:
            model_config["turn_markers"] = markers.model_dump(mode="json", exclude_defaults=True)
        if isinstance(self._encoder, Tokenizer):
            return model_config | {f"{name}_id": self._encoder.id_of(name) for name in _NAMED_TOKENS}
        ends = markers.ends.get("assistant", ()) if markers else ()
        opening = markers and markers.opening
        return model_config | {
            "bos_token_id": self._encoder.id_of_text(opening or _NAMED_TOKENS["bos_token"]),
            "eos_token_id": [self._encoder.id_of_text(end) for end in ends or [_NAMED_TOKENS["eos_token"]]],
            "token_strings": {self.options.pad_token_id: "<pad>"} | self._encoder.strings,
        }

    def runs(self, samples: Mapping[int, SampleSpec]) -> Iterator[tuple[int, list[TextPart]]]:
        """By the samples' numbers."""
        shared = {**self._named_tokens, **self.options.chat_template_kwargs}
        jobs = [
            shared | {"messages": [each.model_dump() for each in sample.messages], "tools": list(sample.tools) or None}
            for sample in samples.values()
        ]
        with error_location("options.chat_template"):
            results = render_all(self._template, jobs)
        for number, rendered in zip(samples, results, strict=True):
            with error_location(f"samples[{number}].messages"):
                if rendered.error or not rendered.text:
                    raise SeqvizError(
                        f"the chat template refuses these messages ({rendered.error or 'it gives no text'}). Change "
                        "them, or the template."
                    )
                yield number, self._runs(rendered)

    def _runs(self, rendered: Rendered) -> list[TextPart]:
        ids, places = self._encoder.encode_with_offsets(rendered.text)
        # Turns are found in bytes, and tokens in characters.
        data = rendered.text.encode()
        character = np.cumsum(np.append(0, np.frombuffer(data, dtype=np.uint8) >> 6 != 2))
        found = find_spans(data, self._markers) if self._markers else []
        spans = [TurnSpan(span.role, *character[list(span[1:])].tolist()) for span in found]
        starts, stops = ints(places).reshape(-1, 2).T
        trained = self._trained(rendered, spans, starts, stops)
        edges, parts = _parts(spans)
        part = find_run(edges, np.maximum(stops - 1, starts))
        cuts = [*run_starts(part, trained).tolist(), len(ids)]
        return [TextPart(*parts[int(part[a])], ints(ids[a:b]), bool(trained[a])) for a, b in pairwise(cuts)]

    def _trained(self, rendered: Rendered, spans: Sequence[TurnSpan], starts: Ints, stops: Ints) -> Bools:
        """A template's generation marks decide, as they do in TRL. Without any, each answer does, with its end."""
        choice = self.options.trained_turns
        if choice == "all":
            return np.ones(len(starts), dtype=bool)
        if not rendered.marked and not self._markers:
            raise SeqvizError(
                "the answers cannot be told apart in what the chat template makes of them. Put `{% generation %}` "
                "marks in the template, or set `options.train_on: all`."
            )
        answers = [span for span in spans if span.role == "assistant"]
        marked = list(rendered.marked) or [(span.body, span.stop) for span in answers]
        if choice == "last_assistant":
            marked = [each for each in marked if each[1] > answers[-1].body] if answers else marked[-1:]
        first, last = ints(marked).reshape(-1, 2).T
        before = np.append(0, np.cumsum(runs_to_flags(first, last, len(rendered.text) + 1)))
        return before[np.maximum(stops, starts + 1)] > before[starts]


def _parts(spans: Sequence[TurnSpan]) -> tuple[Ints, list[tuple[Kind, int]]]:
    """Where each part starts, with its kind and item. By these, Compare matches one message under two templates."""
    edges, parts, seen = [0], [(_kind("template", "opening"), 0)], Counter[str]()
    for span in spans:
        role, item = span.role, seen[span.role]
        seen[role] += 1
        edges += [span.start, span.words, span.close]
        parts += [(_kind("header", f"{role} header"), item), (_kind(role, role), item)]
        parts.append((_kind("end of turn", f"{role} end"), item))
    return ints(edges), parts
