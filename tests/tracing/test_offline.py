"""Building and running a miniature opens no connection."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from tests.support import ROOT

pytest.importorskip("transformers")

# In a process of its own, since transformers asks the hub as it first imports an architecture.
SCRIPT = """
import json, socket, sys

attempts = []

def refuse(*arguments, **keywords):
    attempts.append([name, repr(arguments)])
    raise OSError("this test refuses every connection")

socket.socket.connect = socket.socket.connect_ex = socket.getaddrinfo = refuse
name, traced = "importing", []

import seqviz

batch = {"input_ids": [[1, 5, 2, 1, 6, 2]], "position_ids": [[0, 1, 2, 0, 1, 2]]}
for name in sys.argv[1:]:
    model_type, _, kernel = name.partition(":")
    try:
        seqviz.trace({"model_type": model_type}, batch, {"attn_implementation": kernel})
        traced.append(name)
    except seqviz.SeqvizError:
        pass
print(json.dumps({"attempts": attempts, "traced": traced}))
"""


def traced_with_mock_sockets(*names):
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_OFFLINE")}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *names], cwd=ROOT, env=environment, capture_output=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.slow
def test_gpt_neo():
    """As it is imported, it asks whether the hub has kernels for flash attention."""
    result = traced_with_mock_sockets("gpt_neo", "gpt_neo:flash_attention_2")
    assert result["attempts"] == [] and "gpt_neo" in result["traced"]


def test_whatever_else_turns_to_the_hub_is_stopped_before_it_connects(monkeypatch):
    from huggingface_hub import HfApi, constants
    from huggingface_hub.errors import OfflineModeIsEnabled

    from seqviz.tracing.miniature import miniature

    refuse = Mock(side_effect=OSError("this test refuses every connection"))
    monkeypatch.setattr("socket.socket.connect", refuse)
    monkeypatch.setattr("socket.getaddrinfo", refuse)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with miniature("gpt2").running(), pytest.raises(OfflineModeIsEnabled):
        HfApi().model_info("example/tiny")
    refuse.assert_not_called()


@pytest.mark.slow
def test_architectures_that_have_kernels_on_the_hub():
    names = ["mamba", "mamba2", "falcon_mamba", "jamba", "qwen3_next", "rwkv", "gpt_oss", "llama:flash_attention_2"]
    result = traced_with_mock_sockets(*names)
    assert result == {"attempts": [], "traced": names}


def test_other_threads_and_later_work_stay_online(monkeypatch):
    from huggingface_hub import constants, get_session
    from huggingface_hub.errors import OfflineModeIsEnabled

    from seqviz.tracing.miniature.offline import offline

    def gives_no_session():
        try:
            return get_session() is None
        except OfflineModeIsEnabled:
            return True

    def question():
        """huggingface_hub's versions for transformers 4 have no `is_offline_mode`."""
        return getattr(constants, "is_offline_mode", gives_no_session)

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with offline(), ThreadPoolExecutor(1) as pool:
        kept = question()
        assert (kept(), pool.submit(kept).result()) == (True, False)
    assert (kept(), question()()) == (False, False)
