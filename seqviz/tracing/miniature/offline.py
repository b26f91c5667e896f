"""Keeping transformers off the network while it builds or runs a miniature."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch


@contextmanager
def offline() -> Iterator[None]:
    """Inside, this thread sends no request to the hub, and loads no kernel that came from there.

    transformers fetches configs, weights and kernels through huggingface_hub, which asks `is_offline_mode` before
    every request. Other threads stay online, since one of them may be uploading a checkpoint.
    """
    from huggingface_hub import constants

    thread: int | None = threading.get_ident()
    was_offline = constants.is_offline_mode

    def is_offline_mode() -> bool:
        return threading.get_ident() == thread or was_offline()

    try:
        with patch.object(constants, "is_offline_mode", is_offline_mode):
            from transformers.integrations import hub_kernels

            with patch.object(hub_kernels, "get_kernel_hub", _no_kernel, create=True):
                yield
    finally:
        # A module that was first imported inside the block may have kept the function.
        thread = None


def _no_kernel(name: str, *_: Any, **__: Any) -> None:
    raise FileNotFoundError(f"a miniature loads no kernel from a hub, so not {name}")
