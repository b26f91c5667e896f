"""Which convention a dump follows, and what each of its keys means."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from seqviz.core.batch import Traits
from seqviz.core.errors import SeqvizError
from seqviz.core.model.config import ModelConfig, known_fields
from seqviz.core.registry import from_all_systems
from seqviz.core.run_lengths import Ints
from seqviz.core.validation.fields import did_you_mean, display_value
from seqviz.formats.dumps.fields import Dump, DumpField
from seqviz.formats.dumps.frameworks import UNKNOWN, Framework, framework_named, framework_of

UNUSED = "unused"
TOKEN_TYPE_KEYS = ("token_type_ids", "mm_token_type_ids")
SIDE_KEYS = (*TOKEN_TYPE_KEYS, "loss_mask", "completion_mask", "assistant_masks", "special_tokens_mask", "loss_weights")
"""The tensors beside the ids that hold a value for each token. Rules read them even where they fill no role."""

Roles = Mapping[str, tuple[str, ...]]
"""Maps each role to the other keys that can fill it, in order of preference.

A key with the role's name is preferred to all of them, unless the tuple itself gives that name a place.
"""


@dataclass(frozen=True, eq=False)
class ConventionClues:
    """What a convention is recognised by."""

    dump: Dump
    model_config: ModelConfig

    def filling(self, roles: Roles) -> dict[str, DumpField]:
        """Find the field for each of these roles. The roles that the user gave under `keys` win.

        A key may stand inside maps, as in `packed_seq_params.cu_seqlens_q`; the shallowest wins.
        """
        by_role = {}
        for role, aliases in roles.items():
            if role not in self._named and self._named.keys().isdisjoint(aliases):
                continue
            candidates = aliases if role in aliases else (role, *aliases)
            by_role[role] = next(self._named[name] for name in candidates if name in self._named)
        for key, role in self.model_config.keys.items():
            if key in self.dump.fields and role in roles:
                by_role[role] = self.dump.fields[key]
        return by_role

    @cached_property
    def _named(self) -> dict[str, DumpField]:
        """The fields without a user-given role, by the last part and by the last two parts of their keys."""
        named: dict[str, DumpField] = {}
        for key in sorted(
            self.dump.fields.keys() - self.model_config.keys.keys(), key=lambda key: (key.count("."), key)
        ):
            parts = key.strip().lower().split(".")
            if parts[0] != "context":
                for name in (parts[-1], ".".join(parts[-2:])):
                    named.setdefault(name, self.dump.fields[key])
        return named

    @cached_property
    def names(self) -> set[str]:
        """The last part of every key, in lower case."""
        return {key.lower().rpartition(".")[2] for key in self.dump.fields}

    @cached_property
    def framework(self) -> Framework:
        return framework_of(self.model_config, self.names)[0]

    @property
    def knows_framework(self) -> bool:
        """Whether one was stated or detected. If none was, a convention may guess from the keys and the values."""
        return bool(self.model_config.framework or self.model_config.detected_framework)

    def says(self, word: str) -> bool:
        """Whether the stated framework or the model type contains this word, as "trl dpo" contains "dpo"."""
        return word in f"{self.model_config.framework} {self.model_config.model_type}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Convention:
    """One framework's way to write a batch. docs/reference/architecture.md has a recipe."""

    name: str
    title: str
    rank: int  # conventions are tried from the lowest rank up
    recognises: Callable[[ConventionClues], bool]
    roles: Roles
    anchors: tuple[str, ...]  # the roles whose keys make a JSON file a dump
    traits: Traits
    read: Callable[["DumpInputs"], Any]  # gives `DumpColumns`, or None where there are no tokens
    derive: Callable[["DumpInputs"], "DumpInputs"] | None = None  # adds roles that the trainer computes
    more_rows: Callable[["DumpInputs", Any], Any] | None = None  # the columns, with rows that are only drawn
    finish: Callable[[Any], Any] | None = None  # the batch, with what only this convention can add
    text_roles: tuple[str, ...] = ()  # the roles under whose keys its trainer may keep text, which does not fill them
    shuffles_groups: bool = False  # whether its trainer shuffles the rows after it has computed each group's advantages


@dataclass(frozen=True, eq=False)
class DumpInputs:
    """A dump's fields by role."""

    dump: Dump
    model_config: ModelConfig
    convention: Convention
    roles: Mapping[str, DumpField]
    notes: dict[str, str] = field(default_factory=dict)  # by key: how it was read, where that took a decision
    skipped: set[str] = field(default_factory=set)  # the keys that have a role, but could not be used in it
    # By the subject that has two readings, such as "the order of the axes": the fact that would decide between them.
    undecided: dict[str, str] = field(default_factory=dict)
    framework: Framework = UNKNOWN
    detection: str = ""  # how the framework was told, unless it was stated

    def __contains__(self, role: str) -> bool:
        return role in self.roles

    def __getitem__(self, role: str) -> DumpField:
        return self.roles[role]

    @property
    def traits(self) -> Traits:
        return self.convention.traits

    @property
    def knows_framework(self) -> bool:
        """Whether one was told or stated. A stated name that has no record means a plain loop."""
        return bool(self.framework.name or self.model_config.framework)

    def flat(self, role: str) -> Ints | None:
        """Return a role's values as one flat int64 array, or None if no key fills the role."""
        return self.roles[role].whole.ravel() if role in self.roles else None

    def number(self, role: str) -> int | None:
        """Return a role's single whole number, or None if no key fills the role."""
        if (values := self.flat(role)) is None:
            return None
        if len(values) != 1:
            raise SeqvizError(f"{self[role].key}: there are {len(values):,} values. Give one number.")
        return int(values[0])

    def note(self, role: str, text: str) -> None:
        """Record how the key in this role was read, to show to the user."""
        self.notes[self[role].key] = text

    def skip(self, role: str, reason: str) -> None:
        """Record that the key in this role is not used, and why."""
        self.skipped.add(self[role].key)
        self.note(role, f"not used, since {reason}")

    def unread(self) -> list[str]:
        """The keys of the tensors and lists that no rule sees, unless the user has said that they are unused."""
        read = {dump_field.key for dump_field in self.roles.values() if dump_field.key not in self.skipped}
        return [
            key
            for key, dump_field in self.dump.fields.items()
            if key not in read
            and self.model_config.keys.get(key) != UNUSED
            # In JSON, only its dtype tells a tensor of one value from a number.
            and (dump_field.has_common_dtype or not isinstance(dump_field.raw, int | float | str))
            and not (key.startswith("context.") or known_fields({key: None}))
        ]


def conventions() -> dict[str, Convention]:
    return {
        convention.name: convention
        for convention in sorted(from_all_systems("conventions"), key=lambda convention: convention.rank)
    }


def anchor_keys() -> set[str]:
    """Return the keys whose presence makes a JSON file a dump, under any convention."""
    return {
        key
        for convention in conventions().values()
        for role in convention.anchors
        for key in (role, *convention.roles[role])
    }


def read_keys(dump: Dump, model_config: ModelConfig) -> DumpInputs:
    """Choose the dump's convention, unless the user has named one, and give each key its role."""
    known, clues = conventions(), ConventionClues(dump, model_config)
    for key, role in model_config.keys.items():
        every_role = {name for convention in known.values() for name in convention.roles} | {UNUSED}
        if role not in every_role:
            raise SeqvizError(
                f"context: keys.{key}: there is no such role. Did you mean `{did_you_mean(role, every_role)}`?"
            )
    if model_config.convention and model_config.convention not in known:
        raise SeqvizError(
            f"context: convention: {display_value(model_config.convention)} will not do. Use one of {', '.join(known)}."
        )
    convention = known.get(model_config.convention or "") or next(
        (convention for convention in known.values() if convention.recognises(clues)), None
    )
    if convention is None:
        raise SeqvizError(f"No installed system recognises these tensors. Name their convention: {', '.join(known)}.")
    roles = {
        role: dump_field
        for role, dump_field in clues.filling(convention.roles).items()
        if not (role in convention.text_roles and dump_field.is_text)
    }
    roles |= _typed_masks(dump, convention)
    framework, detection = framework_of(model_config, clues.names)
    if model_config.convention and not clues.knows_framework:
        # To name a framework's own convention is to name the framework.
        named = framework_named(convention.name)
        framework, detection = (named, "") if named.convention == convention.name else (framework, detection)
    return DumpInputs(dump, model_config, convention, roles, framework=framework, detection=detection)


def _typed_masks(dump: Dump, convention: Convention) -> dict[str, DumpField]:
    """Find masks by layer type, such as `attention_mask.sliding_attention`. transformers accepts a dict of them."""
    if "attention_mask" not in convention.roles:
        return {}
    masks = {}
    for key, dump_field in dump.fields.items():
        last_parts = key.split(".")[-2:]
        if last_parts[:-1] == ["attention_mask"]:
            masks[".".join(last_parts)] = dump_field
    return masks
