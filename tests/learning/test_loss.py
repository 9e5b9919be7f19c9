"""The label-smoothed loss against PyTorch's cross-entropy."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from annotated_transformer.learning.loss import smoothed_loss
from annotated_transformer.model.masks import PAD

LABELS = torch.tensor([[5, 2, *[PAD] * 18], [*range(6, 25), 2]])

all_smoothings = pytest.mark.parametrize("smoothing", [0.0, 0.1, 0.9])


@pytest.fixture
def logits():
    torch.manual_seed(0)
    return (5 * torch.randn(2, 20, 30)).requires_grad_()


def compute_reference_loss(logits, smoothing):
    return F.cross_entropy(logits.mT, LABELS, ignore_index=PAD, label_smoothing=smoothing, reduction="sum")


@all_smoothings
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_loss_matches_pytorch(logits, smoothing, dtype):
    expected_loss = compute_reference_loss(logits.to(dtype), smoothing)
    assert_close(smoothed_loss(logits.to(dtype).log_softmax(dim=-1), LABELS, smoothing), expected_loss)


@all_smoothings
def test_gradient_matches_pytorch(logits, smoothing):
    expected_gradient = torch.autograd.grad(compute_reference_loss(logits, smoothing), logits)
    loss = smoothed_loss(logits.log_softmax(dim=-1), LABELS, smoothing)
    assert_close(torch.autograd.grad(loss, logits), expected_gradient)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_sum_over_large_vocabulary_does_not_overflow(dtype):
    expected_loss = math.log(37_000)
    log_probs = torch.full((1, 1, 37_000), -expected_loss, dtype=dtype)
    assert smoothed_loss(log_probs, torch.tensor([[5]])).item() == pytest.approx(expected_loss, rel=0.01)
