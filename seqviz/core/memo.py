"""Remembering a function's results by the value of its arguments, where those are dicts and lists."""

import io
import pickle
from collections.abc import Callable
from functools import wraps
from threading import Lock
from typing import NoReturn, ParamSpec, TypeVar

from cachetools import LRUCache

P = ParamSpec("P")
T = TypeVar("T")

_RESULTS = 32
_LARGEST_KEY = 2**18  # bytes


class _PlainPickler(pickle.Pickler):
    """Refuses all but Python's own types. A context may hold any object, which must not be copied or called."""

    def reducer_override(self, value: object) -> NoReturn:
        raise TypeError


def remembered(function: Callable[P, T]) -> Callable[P, T]:
    """Like `lru_cache`, for a pure function of plain data. Callers share a result, so none may change it.

    Every batch of a run has the same context, and validating that anew would cost more than checking the batch.
    """
    results: LRUCache[bytes, T] = LRUCache(_RESULTS)
    lock = Lock()  # the app calls from several threads

    @wraps(function)
    def remembering(*arguments: P.args, **keywords: P.kwargs) -> T:
        stream = io.BytesIO()
        try:
            _PlainPickler(stream).dump((arguments, keywords))
        except (TypeError, RecursionError):
            return function(*arguments, **keywords)
        key = stream.getvalue()  # it is only compared, and never loaded
        with lock:
            if key in results:
                return results[key]
        result = function(*arguments, **keywords)
        if len(key) <= _LARGEST_KEY:
            with lock:
                results[key] = result
        return result

    return remembering
