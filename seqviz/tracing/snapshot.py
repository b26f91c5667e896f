"""Saving all the Python state that can be reached from a model, and putting it back.

Nothing here knows where a model keeps its state. The walk follows references as the garbage collector does: through
attributes, containers, hooks, bound methods and closures. However they are nested, Python objects change in only a few
ways, and each way has one function below.
"""

import array
import gc
import io
import logging
import operator
import random
import sys
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from seqviz.core.errors import SeqvizError

MOST_REFERENCES = 20_000_000

_IMMUTABLE = {type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device}
_THREADING = (type(threading.Lock()), type(threading.RLock()), threading.Condition, threading.Thread, threading.local)
# A hook can lead to the whole program. These belong to the process or to its data, and not to the model.
_NOT_MODEL_STATE = (
    type,
    types.ModuleType,
    types.CodeType,
    types.FrameType,
    types.GeneratorType,
    io.IOBase,
    logging.Logger,
    Dataset,
    DataLoader,
    np.memmap,
    *_THREADING,
)
_UNSET = object()


class Snapshot:
    """The state of some objects, and of all that they refer to. Saving changes nothing.

    Args:
        restore: Is given the steps that put the state back. Each of them runs, even if another fails.
    """

    def __init__(self, restore: ExitStack) -> None:
        self._restore = restore
        self._saved: dict[int, Any] = {}  # by id. The objects are kept alive, so that no id is used twice
        self._references = 0
        # Each module has a dozen empty tables of hooks. One step for all of them keeps a snapshot cheap.
        self._empty_dicts: list[dict[Any, Any]] = []
        restore.callback(self._clear_empty_dicts)

    def _clear_empty_dicts(self) -> None:
        for mapping in self._empty_dicts:
            mapping.clear()

    def save(self, *roots: Any) -> list[Tensor]:
        """Save what is not saved yet. Returns the tensors that were found, whose values the caller has to save."""
        tensors, waiting = [], list(roots)
        while waiting:
            value = waiting.pop()
            if id(value) in self._saved or not _is_model_state(value):
                continue
            self._saved[id(value)] = value
            if type(value) in (dict, OrderedDict) and not value:
                self._empty_dicts.append(value)
                continue
            if issubclass(type(value), Tensor):
                tensors.append(value)
            for restore in _restorers(value):
                self._restore.callback(restore)
            referents = _referents(value)
            waiting += [referent for referent in referents if type(referent) not in _IMMUTABLE]
            self._references += len(referents)
            if self._references > MOST_REFERENCES:
                raise SeqvizError(
                    f"The model, its hooks and `forward` refer to more than {MOST_REFERENCES:,} Python values, which "
                    "is too many to save and put back. Trace it without the reference to the data set or the trainer."
                )
        return tensors


def _attributes(value: Any) -> dict[str, Any] | None:
    """The object's own `__dict__`, without running its `__getattr__`, which may hand over another object's."""
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None


def _is_model_state(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, nn.Module):
        return True
    if issubclass(kind, _NOT_MODEL_STATE) or value is sys.modules or (kind is dict and "__builtins__" in value):
        return False
    # An object with a lock or a thread, such as a queue, is shared with other threads. Restoring would undo their work.
    attributes = _attributes(value) or {}
    return not any(issubclass(type(attribute), _THREADING) for attribute in attributes.values())


def _referents(value: Any) -> list[Any]:
    kind = type(value)
    if kind is types.FunctionType:
        script_values = [value.__globals__[name] for name in _script_globals(value)]
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value), *script_values]
    if issubclass(kind, np.random.Generator):
        return [value.bit_generator]
    referents = [_attributes(value), *gc.get_referents(value)]
    if issubclass(kind, nn.Module):
        # TorchScript keeps these outside Python.
        with suppress(AttributeError):
            referents += [*value._parameters.values(), *value._buffers.values()]
    return referents


def _script_globals(function: types.FunctionType) -> list[str]:
    """The globals that a function of a script or a notebook names. They serve it as a closure would."""
    if function.__globals__.get("__name__") != "__main__":
        return []
    names: list[str] = []
    codes = [function.__code__]
    for code in codes:
        names += code.co_names
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [name for name in names if name in function.__globals__]


def _restorers(value: Any) -> Iterator[Callable[[], Any]]:
    """Functions that put back what the object itself holds now. Those it refers to get their own."""
    kind: Any = type(value)
    if issubclass(kind, dict):
        # The methods of the built-in class are used, since a subclass may forbid a change or act on it.
        base = OrderedDict if issubclass(kind, OrderedDict) else dict
        yield partial(_restore_dict, base, value, list(base.keys(value)), list(base.values(value)))
    elif issubclass(kind, list | deque | set):
        collection = next(base for base in (list, deque, set) if issubclass(kind, base))
        yield partial(_restore_items, collection, value, list(collection.__iter__(value)))
    elif kind in (bytearray, array.array):
        yield partial(operator.setitem, value, slice(None), value[:])
    elif issubclass(kind, np.ndarray) and value.flags.writeable:
        yield partial(np.copyto, value, value.copy())
    elif kind is types.FunctionType:
        yield partial(value.__globals__.update, {name: value.__globals__[name] for name in _script_globals(value)})
    elif issubclass(kind, torch.Generator | np.random.RandomState):
        yield partial(value.set_state, value.get_state())
    elif issubclass(kind, np.random.BitGenerator):
        yield partial(setattr, value, "state", value.state)
    elif issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        yield partial(value.setstate, value.getstate())
    for slot in _slots(kind):
        yield partial(_restore_slot, slot, value, _read_slot(slot, value))


def _are_same(now: Any, saved: list[Any]) -> bool:
    return len(now) == len(saved) and all(map(operator.is_, now, saved))


def _restore_dict(base: Any, mapping: Any, keys: list[Any], values: list[Any]) -> None:
    if not (_are_same(base.keys(mapping), keys) and _are_same(base.values(mapping), values)):
        base.clear(mapping)
        for key, value in zip(keys, values, strict=True):
            base.__setitem__(mapping, key, value)


def _restore_items(base: Any, collection: Any, items: list[Any]) -> None:
    if not _are_same(list(base.__iter__(collection)), items):
        base.clear(collection)
        refill = set.update if base is set else base.extend
        refill(collection, items)


@lru_cache(maxsize=1024)
def _slots(kind: type) -> list[Any]:
    """The descriptors of what an object holds outside a `__dict__`: its `__slots__`, or a closure's variable."""
    if kind is types.CellType:
        return [vars(kind)["cell_contents"]]
    members = [member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).values()]
    return [member for member in members if type(member) is types.MemberDescriptorType]


def _read_slot(slot: Any, owner: Any) -> Any:
    try:
        return slot.__get__(owner)
    except (AttributeError, ValueError):  # an empty slot, and an empty cell
        return _UNSET


def _restore_slot(slot: Any, owner: Any, saved: Any) -> None:
    if _read_slot(slot, owner) is saved:
        return
    if saved is _UNSET:
        slot.__delete__(owner)
    else:
        slot.__set__(owner, saved)
