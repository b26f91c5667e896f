import pytest
import torch

import seqviz


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device, so no test marked `cuda` ran")
def test_a_gpu_is_at_hand():
    assert seqviz.pack({"samples": [{"text": 3}]}, "cuda").tensors()["position_ids"].is_cuda
