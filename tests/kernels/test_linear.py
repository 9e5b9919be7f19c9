"""The oneDNN linear layer."""

import pytest
import torch
from torch import nn

from annotated_transformer.kernels.linear import cache_packed_weights, optimize_for_inference


@pytest.fixture(params=[False, True], ids=["no bias", "bias"])
def linear(request):
    torch.manual_seed(0)
    return nn.Linear(24, 10, bias=request.param)


@pytest.fixture
def optimized_model(linear):
    model = nn.Sequential(linear)
    optimize_for_inference(model)
    return model


@pytest.mark.parametrize("batch_size", [0, 1, 11, 16, 333])
@torch.no_grad()
def test_output_matches_nn_linear(linear, optimized_model, batch_size):
    x = torch.randn(batch_size, 3, 24)
    torch.testing.assert_close(optimized_model(x), linear(x))


@torch.no_grad()
def test_weight_update_takes_effect_immediately(linear, optimized_model):
    x = torch.randn(64, 24)
    optimized_model(x)
    linear.weight.data.mul_(2)
    torch.testing.assert_close(optimized_model(x), linear(x))


def test_gradient_matches_nn_linear(linear, optimized_model):
    x = torch.randn(64, 24)
    expected_gradient = torch.autograd.grad(linear(x).square().sum(), linear.weight)
    torch.testing.assert_close(torch.autograd.grad(optimized_model(x).square().sum(), linear.weight), expected_gradient)


@pytest.mark.parametrize("out_features", [10, 6000])
@torch.no_grad()
def test_packed_weights_match_nn_linear_and_expire_with_their_block(out_features):
    torch.manual_seed(0)
    model = nn.Sequential(linear := nn.Linear(96, out_features))
    optimize_for_inference(model)
    for _ in range(2):
        with cache_packed_weights():
            for row_count in (0, 1, 2, 5, 17, 40, 300):
                x = torch.randn(row_count, 96)
                torch.testing.assert_close(model(x), linear(x))
        linear.weight.data.neg_()


@pytest.mark.parametrize("training", [False, True])
def test_dropout_is_active_only_in_training_mode(training):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Dropout(0.5)).eval()
    optimize_for_inference(model)
    assert bool((model.train(training)(torch.ones(100)) == 0).any()) == training
