"""A batch as the rules about conversations read it: which tokens are learnt, and where answers start and stop."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from seqviz.checks.case import AbsentError, Case, LackingError
from seqviz.checks.expecting import expected_objective, predicts_next_token
from seqviz.checks.rule import Spot
from seqviz.core.batch import Batch
from seqviz.core.expectation import Objective
from seqviz.core.layout import Finding
from seqviz.core.layout.completions import Completions
from seqviz.core.layout.view import TokenView
from seqviz.core.masks.shapes import keys_per_query
from seqviz.core.run_lengths import Bools, Ints, ints, is_any_of, runs_to_flags
from seqviz.formats.chat.turns import Turns, batch_markers
from seqviz.formats.chat.words import TokenDecoder

_QUOTED_TOKENS = 24
_OF_CASE: WeakKeyDictionary[Case, "Conversation"] = WeakKeyDictionary()


def require_causal(case: Case) -> None:
    case.only_with("next-token labels", case.model_config.is_causal is not False)


def _has_text_labels(case: Case) -> bool:
    return predicts_next_token(case) and expected_objective(case).value is not Objective.UNKNOWN


def before(flags: Bools, by: int = 1) -> Bools:
    """For each token, the flag of an earlier one, or with a negative `by` of a later one. False past the ends."""
    moved = np.zeros_like(flags)
    if by > 0:
        moved[by:] = flags[:-by]
    else:
        moved[:by] = flags[-by:]
    return moved


def counts_in(flags: Bools, start: Ints, stop: Ints) -> Ints:
    """Count the true flags in each span."""
    flagged = flags.nonzero()[0]
    return flagged.searchsorted(stop) - flagged.searchsorted(start)


@dataclass(frozen=True, eq=False)
class Conversation:
    """Flags are for the token that is predicted, wherever the batch keeps its label."""

    case: Case
    view: TokenView
    ids: Ints

    @classmethod
    def of(cls, case: Case) -> "Conversation":
        """Ends a rule that is given anything but rows of text for a causal model."""
        if case not in _OF_CASE:
            case.only_with("rows of plain text", not case.traits.splits and not case.view.splits and case.view.length)
            require_causal(case)
            # Over a case of its own, since an entry that held its key would never be freed.
            _OF_CASE[case] = cls(Case(case.batch), case.view, case.ids)
        return _OF_CASE[case]

    @cached_property
    def turns(self) -> Turns | None:
        return Turns.of(self.case.batch)

    @cached_property
    def words(self) -> TokenDecoder | None:
        return TokenDecoder.of(self.case.batch)

    @cached_property
    def completions(self) -> Completions | None:
        """Only where something says where they start."""
        found = self.case.batch.part(Completions)
        return found if found is not None and found.first is not None else None

    @property
    def generated(self) -> bool:
        return self.completions is not None and self.completions.generated

    @cached_property
    def firsts(self) -> Ints:
        """The first token of each completion that has one."""
        own = self.completions
        return ints([]) if own is None or own.first is None else own.first[own.first < own.edges[1:]]

    def without_turns(self) -> Exception:
        """Why a rule that needs turns cannot go on."""
        batch = self.case.batch
        if (batch_markers(batch) and self.words) or (self.case.is_specified and not self.words):
            return AbsentError("chat turns")
        if batch.model_config.chat_template or (batch.context.tokenizer and batch.context.tokenizer.chat_template):
            return LackingError("a chat template whose turns can be told apart" if self.words else "tokenizer")
        return LackingError("chat_template" if self.words else "tokenizer")

    @cached_property
    def target_mask(self) -> Bools:
        """Like `trained`, but with no loss at all in place of an error where there are no labels."""
        view = self.view
        return (
            before(view.loss_mask if view.weights is None else view.loss_mask & (view.weights != 0))
            & ~view.boundaries.flags
        )

    @cached_property
    def trained(self) -> Bools:
        _ = self.case.targets, self.ids  # either one ends the rule here if the batch lacks it
        # Masked-language, class and decoder labels say nothing of the text's own tokens.
        self.case.only_with("labels that are the next tokens", _has_text_labels(self.case))
        return self.target_mask

    @cached_property
    def has_prompt(self) -> Bools:
        """For each document, whether it has loss on some of its text and none on more than a BOS."""
        view = self.view
        idle = view.continues & view.is_text & ~self.trained & ~view.trailing_padding & ~self.is_stop
        starts, stops = view.boundaries.starts, view.boundaries.stops
        return (counts_in(idle, starts, stops) > 0) & (counts_in(self.trained, starts, stops) > 0)

    @cached_property
    def stop_ids(self) -> Ints:
        """The ids of EOS, and of the end markers that are one token."""
        own = ints([])
        if turns := self.turns:
            own = self.ids[turns.close[turns.having("assistant") & turns.ended & (turns.stop - turns.close == 1)]]
            ends = turns.markers.ends.get("assistant", ())
            if (
                self.words
                and (pad := self.case.model_config.pad_token_id) is not None
                and self.words.piece(pad) in ends
            ):
                own = np.append(own, pad)
        return np.union1d(ints(self.case.model_config.eos_token_id), own)

    @cached_property
    def is_stop(self) -> Bools:
        return is_any_of(self.ids, self.stop_ids)

    @cached_property
    def is_blank(self) -> Bools:
        """The tokens that are known to be white space."""
        if self.turns:
            return self.turns.decoded.blank
        return self.words.decode_all(self.ids).blank if self.words else np.zeros(len(self.ids), dtype=bool)

    @cached_property
    def ends(self) -> Ints:
        """Each document's last token that is no padding."""
        return self.view.stops - 1

    @cached_property
    def trained_answers(self) -> Bools:
        """For each turn, whether it is an answer with loss on any of its words."""
        assert self.turns
        return self.turns.having("assistant") & (counts_in(self.trained, self.turns.words, self.turns.close) > 0)

    @cached_property
    def followed(self) -> Bools:
        """For each turn, whether the next is of the same document."""
        assert self.turns
        return np.append(np.diff(self.view.document[np.minimum(self.turns.start, len(self.ids) - 1)]) == 0, False)

    @cached_property
    def in_turn(self) -> Bools:
        assert self.turns
        return runs_to_flags(self.turns.start, self.turns.stop, len(self.ids))

    @cached_property
    def cuts(self) -> Bools:
        """The real tokens that read nothing but themselves, on every layer of attention."""
        length = self.view.length
        masks = [layer.mask for layer in self.case.batch.distinct_layers if layer.kind == "attention"]
        cuts = ~self.view.padding & bool(masks)
        for mask in masks:
            # Whole and causal blocks settle nearly every token, which leaves few to count.
            plain = mask.blocks[~mask.blocks.gridded & ~mask.blocks.banded & (mask.blocks.k1 > mask.blocks.k0)]
            first = np.maximum(plain.q0, plain.k0 + np.maximum(-plain.diagonal, 1))
            cuts &= ~runs_to_flags(np.minimum(first, plain.q1), plain.q1, mask.length)[:length]
            if len(left := np.flatnonzero(cuts)):
                cuts[left] = keys_per_query(mask, left) == 1
        return cuts

    def labels_of(self, tokens: Bools) -> Bools:
        """Where these tokens' labels stand in the batch's own tensors."""
        return before(tokens, -1) if self.case.traits.pre_shifted else tokens

    def labelled_at(self, at: Spot) -> tuple[int, int]:
        """The token that the label at this spot belongs to: on the flat axis, and in its row."""
        shift = int(self.case.traits.pre_shifted)
        return at.index + shift, at.token + shift

    def quote(self, start: int, stop: int | None = None) -> str:
        """The tokens' words in brackets, after a space; nothing where none is known."""
        own = self.ids[max(start, 0) : min(start + 1 if stop is None else stop, start + _QUOTED_TOKENS)].tolist()
        return f" ({self.words.quoted(own)})" if self.words and any(map(self.words.knows, own)) else ""

    def quote_to(self, token: int) -> str:
        """The words that lead up to this token, with its own."""
        start = token
        while token - start < 5 and self.view.continues[start]:
            start -= 1
        return self.quote(start, token + 1)

    def quote_run(self, flags: Bools, start: int) -> str:
        """The words from this token on, for as long as they are flagged."""
        return self.quote(start, start + int(np.append(flags[start : start + _QUOTED_TOKENS], False).argmin()))


def assumptions(batch: Batch) -> list[Finding]:
    """A note, where the rules read turns by markers that are only well known."""
    try:
        turns = Conversation.of(Case(batch)).turns
    except (AbsentError, LackingError):
        return []
    if turns is None or not turns.assumption:
        return []
    fix = "Give the tokenizer that has the batch's chat template."
    return [Finding("turn-markers-assumed", "note", turns.assumption, fix, topic="layout")]
