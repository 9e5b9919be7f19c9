import pytest
import torch
from torch import nn

from annotated_transformer.kernels.matrix_vector import MatrixVectorLinear


@pytest.mark.parametrize("thread_count", [1, 2, 7])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("shape", [(256,), (1, 1, 256), (3, 256)])
def test_output_matches_linear(monkeypatch, thread_count, has_bias, shape):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    torch.manual_seed(0)
    linear, x = nn.Linear(256, 1001, bias=has_bias), torch.randn(shape)
    torch.testing.assert_close(MatrixVectorLinear(linear)(x), linear(x))
