"""Telling one launch of several ranks from another, without any rank waiting for the others."""

import os
import secrets
import sys
from pathlib import Path

_STORE_KEY = "seqviz/launch"


def launch_name() -> str:
    """A text that all ranks of this launch share, and that other launches do not share if that can be arranged.

    Ranks that are started by hand, with no process group, have nothing in common that is new at each launch. They get
    the same name every time unless `SEQVIZ_JOB` is set, and `Job` then relies on counting the parts of each rank.
    """
    return os.environ.get("SEQVIZ_JOB") or _from_process_group() or _from_launcher()


def _from_process_group() -> str:
    """The first rank to come leaves a random name in the group's key-value store, and the others read it."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return ""
    try:
        store = distributed.distributed_c10d._get_default_store()
        # With an empty expected value, this sets the key only if it is new. It answers at once, unlike `get`.
        return store.compare_set(_STORE_KEY, "", secrets.token_hex(16)).decode()
    except (RuntimeError, AttributeError):  # the store's host has exited, or this kind of store cannot do it
        return ""


def _from_launcher() -> str:
    """Only variables that are the same on every node can be used."""
    environment = os.environ
    values = [
        environment.get("TORCHELASTIC_RUN_ID"),
        environment.get("MASTER_PORT"),
        environment.get("SLURM_ARRAY_JOB_ID") or environment.get("SLURM_JOB_ID"),
    ]
    if environment.get("GROUP_WORLD_SIZE") == "1":
        # torchrun's run id may be "none", but it makes a new folder for each attempt: ATTEMPT/LOCAL_RANK/error.json.
        values.append(str(Path(environment.get("TORCHELASTIC_ERROR_FILE", "")).parent.parent))
    return repr(values)
