"""Keeping transformers off the network while it builds or runs a miniature."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch


@contextmanager
def offline() -> Iterator[None]:
    """Inside, this thread sends no request to the hub, and loads no kernel that came from there.

    transformers fetches configs, weights and kernels through huggingface_hub. Other threads stay online, since one of
    them may be uploading a checkpoint.
    """
    thread: int | None = threading.get_ident()
    try:
        with _hub_offline_when(lambda: threading.get_ident() == thread):
            from transformers.integrations import hub_kernels

            with patch.object(hub_kernels, "get_kernel_hub", _no_kernel, create=True):
                yield
    finally:
        # A module that was first imported inside the block may have kept a patched function.
        thread = None


def _hub_offline_when(is_offline: Callable[[], bool]) -> AbstractContextManager[Any]:
    from huggingface_hub import constants
    from huggingface_hub.errors import OfflineModeIsEnabled
    from huggingface_hub.utils import _http

    # huggingface_hub asks this before every request.
    if was_offline := getattr(constants, "is_offline_mode", None):
        return patch.object(constants, "is_offline_mode", lambda: is_offline() or was_offline())

    # Its versions for transformers 4 ask nothing, but they look up the thread's session for every request.
    cached_session = vars(_http)["_get_session_from_cache"]

    def session(*arguments: Any, **keywords: Any) -> Any:
        if is_offline():
            raise OfflineModeIsEnabled("a miniature fetches nothing from a hub")
        return cached_session(*arguments, **keywords)

    vars(session)["cache_clear"] = cached_session.cache_clear
    return patch.object(_http, "_get_session_from_cache", session)


def _no_kernel(name: str, *_: Any, **__: Any) -> None:
    raise FileNotFoundError(f"a miniature loads no kernel from a hub, so not {name}")
