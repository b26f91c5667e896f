"""What each training framework does with a batch that its tensors do not show, and how to tell which one is running.

Readers and rules ask a `Framework` for a habit, and never for its name. docs/reference/trainers.md lists the habits.
"""

import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from seqviz.core.batch import ModelConfig

Evidence = Literal["batch", "loader", "trainer", "caller", "keys"]

_REASONS: dict[str, str] = {
    "batch": "the batch has its class or its form",
    "loader": "the loader's collator or dataset is one of its own",
    "trainer": "the trainer is one of its own",
    "caller": "its code called seqviz",
    "keys": "the batch has its keys",
}


@dataclass(frozen=True, kw_only=True)
class Framework:
    """One framework's habits. The defaults are those of a plain loop around a transformers model.

    Attributes:
        name: What to state as `framework`. Case and punctuation do not matter.
        title: Its name in a verdict.
        aliases: Other names that may be stated.
        packages: The modules that hold its trainers.
        owns_its_data: Its collators and classes of batch serve only its own trainer, so they show that it is running.
            That is not so for TRL's collators, which plain loops use too.
        keys: Sets of keys that only its batches have.
        convention: The convention of its supervised batches, if that is not transformers'.
        cache: "off" if it calls the model with `use_cache=False`, and "off by default" if it does so as Trainer does.
        reads_mask_numbers: It separates the samples that a 2D `attention_mask` numbers 1, 2, 3 and so on.
        splits_at_position_zero: It starts a sample at every position 0, under every kernel and in every model.
        ignores_mask: Its kernels are causal, whatever `attention_mask` holds.
        rows_first_positions: Its mRoPE positions are [batch, axes, tokens], and not [axes, batch, tokens].
        masks_boundary_labels: Its forward pass takes the loss off each packed sample's first label.
        labels_run_on: When it pretrains, the end of one sample predicts the start of the next on purpose.
        stacks_pairs: A batch that has a `completion_mask` and no labels holds chosen rows, then rejected ones.
    """

    name: str = ""
    title: str = ""
    aliases: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    owns_its_data: bool = False
    keys: tuple[tuple[str, ...], ...] = ()
    convention: str = ""
    cache: Literal["off", "off by default"] | None = None
    reads_mask_numbers: bool = False
    splits_at_position_zero: bool = False
    ignores_mask: bool = False
    rows_first_positions: bool = False
    masks_boundary_labels: bool = False
    labels_run_on: bool = False
    stacks_pairs: bool = False


UNKNOWN = Framework()

# One that is built on another comes before it, so that the first match is the most specific.
FRAMEWORKS = (
    Framework(
        name="unsloth",
        title="unsloth",
        packages=("unsloth", "unsloth_zoo", "UnslothSFTTrainer"),
        keys=(("packed_seq_lengths",),),
        cache="off",
        masks_boundary_labels=True,
    ),
    Framework(name="axolotl", title="axolotl", packages=("axolotl",), cache="off", reads_mask_numbers=True),
    Framework(
        name="llama-factory", title="LLaMA-Factory", packages=("llamafactory",), cache="off", reads_mask_numbers=True
    ),
    Framework(
        name="ms-swift-megatron",
        title="ms-swift on Megatron",
        aliases=("megatron-swift", "swift-megatron"),
        packages=("swift.megatron",),
        keys=(("input_ids", "attention_mask", "attention_mask_2d"),),
        convention="ms-swift-megatron",
        cache="off",
        splits_at_position_zero=True,
        ignores_mask=True,
    ),
    Framework(
        name="verl", title="verl", packages=("verl",), owns_its_data=True, cache="off", rows_first_positions=True
    ),
    Framework(
        name="openrlhf",
        title="OpenRLHF",
        packages=("openrlhf",),
        owns_its_data=True,
        convention="openrlhf",
        cache="off",
    ),
    Framework(
        name="torchtitan",
        title="torchtitan",
        packages=("torchtitan",),
        owns_its_data=True,
        keys=(("input", "positions"),),
        convention="torchtitan",
        cache="off",
        splits_at_position_zero=True,
        labels_run_on=True,
    ),
    Framework(name="torchtune", title="torchtune", packages=("torchtune",), owns_its_data=True, convention="torchtune"),
    Framework(name="trl", title="TRL", packages=("trl",), cache="off", stacks_pairs=True),
    Framework(
        name="megatron",
        title="Megatron",
        aliases=("nemo",),
        # Other trainers run inside `megatron.core`, with batches of their own.
        packages=("megatron.training",),
        convention="megatron",
        ignores_mask=True,
        labels_run_on=True,
    ),
    # Forks such as GPT-NeoX have the same loader, but their kernels may obey the mask.
    Framework(
        name="megatron-fork",
        title="Megatron or a fork of it",
        keys=(("tokens", "labels", "loss_mask"),),
        labels_run_on=True,
    ),
    # A live Trainer needs no detection: it writes its `use_cache` into the model's config.
    Framework(name="trainer", title="transformers' Trainer", cache="off by default"),
)


@lru_cache(maxsize=64)
def framework_named(stated: str) -> Framework:
    """Find the framework that a stated name mentions, as "Megatron-LM" and "trl dpo" do. Any other is `UNKNOWN`.

    If it mentions several, as "verl on Megatron" does, the most specific is taken.
    """
    words = re.findall(r"[a-z0-9]+", stated.lower())
    exact = [framework for framework in FRAMEWORKS if framework.name.split("-") == words]
    mentioned = [
        framework
        for framework in FRAMEWORKS
        if any(_mentions(words, name) for name in (framework.name, *framework.aliases))
    ]
    return next(iter(exact + mentioned), UNKNOWN)


def _mentions(words: list[str], name: str) -> bool:
    parts = name.split("-")
    return set(parts) <= set(words) or "".join(parts) in words


def framework_of(model_config: ModelConfig, keys: Collection[str] = ()) -> tuple[Framework, str]:
    """Say which framework a batch is for. A stated one wins over one that was detected, or that its keys show.

    Args:
        model_config: It has the stated framework, and the one that was detected.
        keys: The last part of each of the batch's keys.

    Returns:
        The framework and, unless it was stated or is unknown, a sentence for the verdict on how it was told.
    """
    if model_config.framework:
        return framework_named(model_config.framework), ""
    for framework in FRAMEWORKS:
        if framework.name == model_config.detected_framework:
            reason = _REASONS[model_config.detected_from or "batch"]
        elif any(all(key in keys for key in telling) for telling in framework.keys):
            reason = _REASONS["keys"]
        else:
            continue
        return framework, f"the framework is {framework.title}, since {reason}"
    return UNKNOWN, ""


def detected(name: str, evidence: Evidence) -> dict[str, str]:
    """Give the fields of a context that record a detection. They are saved with the batch, and `framework` wins."""
    return {"detected_framework": name, "detected_from": evidence}


def detected_in(things: Iterable[Any], evidence: Evidence) -> dict[str, str]:
    """Detect the framework that defines one of these objects' classes, or one of these functions.

    Returns:
        The fields of a context that record it, or {} if none does.
    """
    modules = {base.__module__ for thing in things for base in _definitions(thing)}
    candidates = [framework for framework in FRAMEWORKS if evidence == "trainer" or framework.owns_its_data]
    return _first_with_module(candidates, modules, evidence)


def _definitions(thing: Any) -> Iterable[Any]:
    return [thing] if hasattr(thing, "__code__") else type(thing).__mro__


def detected_caller() -> dict[str, str]:
    """Detect the framework whose code is calling, however indirectly. That it is merely imported would show nothing."""
    modules = set()
    frame: Any = sys._getframe(1)
    while frame is not None:
        # Under `python -m`, only its spec has a module's real name.
        modules.add(getattr(frame.f_globals.get("__spec__"), "name", None) or frame.f_globals.get("__name__"))
        frame = frame.f_back
    return _first_with_module(FRAMEWORKS, modules, "caller")


def _first_with_module(candidates: Iterable[Framework], modules: Iterable[Any], evidence: Evidence) -> dict[str, str]:
    dotted = [f"{module}." for module in modules]
    for framework in candidates:
        prefixes = tuple(f"{package}." for package in framework.packages)
        if any(module.startswith(prefixes) for module in dotted):
            return detected(framework.name, evidence)
    return {}
