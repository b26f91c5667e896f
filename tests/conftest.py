import gc

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=100,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """torch and transformers bring a million objects that never die. Each full collection would walk them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """Without a GPU, the one test that says so stands for all that need one."""
    if not torch.cuda.is_available():
        items[:] = [item for item in items if not item.get_closest_marker("cuda")]
