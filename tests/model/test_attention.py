"""Scaled dot-product attention: reference values, masking and half precision."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from annotated_transformer.model.attention import scaled_dot_product_attention

all_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
MASKED_QUERY, MASKED_KEY = 1, 4


def make_qkv(dtype=torch.float32):
    """Return `q`, `k` and `v` for batch 2, 4 heads, 3 queries, 5 keys and d_k 8."""
    torch.manual_seed(0)
    return [torch.randn(2, 4, length, 8).to(dtype).requires_grad_() for length in (3, 5, 5)]


def compute_gradients(output, inputs):
    return torch.autograd.grad(output.square().sum(), inputs)


@pytest.fixture(params=[None, (3, 5), (2, 1, 1, 5), (2, 4, 3, 5)], ids=str)
def random_mask(request):
    torch.manual_seed(1)
    return None if request.param is None else torch.rand(request.param) > 0.4


@pytest.fixture
def mask():
    """A mask with one fully masked query and one fully masked key."""
    mask = torch.ones(3, 5, dtype=torch.bool)
    mask[MASKED_QUERY] = mask[:, MASKED_KEY] = False
    return mask


def test_output_matches_hand_computed_example():
    q, k, v = torch.ones(1, 4), torch.tensor([[0.5] * 4, [0.0] * 4]), torch.eye(2)
    expected_output = torch.tensor([[torch.e, 1]]) / (torch.e + 1)  # the scaled scores are 1 and 0
    assert_close(scaled_dot_product_attention(q, k, v)[0], expected_output)


def test_output_matches_pytorch(random_mask):
    qkv = make_qkv()
    assert_close(scaled_dot_product_attention(*qkv, random_mask)[0], F.scaled_dot_product_attention(*qkv, random_mask))


def test_gradients_match_pytorch(random_mask):
    qkv = make_qkv()
    expected_gradients = compute_gradients(F.scaled_dot_product_attention(*qkv, random_mask), qkv)
    assert_close(compute_gradients(scaled_dot_product_attention(*qkv, random_mask)[0], qkv), expected_gradients)


@all_dtypes
def test_output_has_input_dtype(mask, dtype):
    assert scaled_dot_product_attention(*make_qkv(dtype), mask)[0].dtype == dtype


@all_dtypes
def test_output_is_finite_with_fully_masked_query(mask, dtype):
    assert scaled_dot_product_attention(*make_qkv(dtype), mask)[0].isfinite().all()


@all_dtypes
def test_fully_masked_query_has_zero_output(mask, dtype):
    output, _ = scaled_dot_product_attention(*make_qkv(dtype), mask)
    assert not output[:, :, MASKED_QUERY].any()


@all_dtypes
def test_gradients_are_finite_with_fully_masked_query(mask, dtype):
    qkv = make_qkv(dtype)
    for gradient in compute_gradients(scaled_dot_product_attention(*qkv, mask)[0], qkv):
        assert gradient.isfinite().all()


@all_dtypes
def test_only_unmasked_positions_receive_gradients(mask, dtype):
    qkv = make_qkv(dtype)
    gradients = compute_gradients(scaled_dot_product_attention(*qkv, mask)[0], qkv)
    expected_nonzero = [mask.any(dim=1), mask.any(dim=0), mask.any(dim=0)]
    assert_close([gradient.any(dim=(0, 1, 3)) for gradient in gradients], expected_nonzero)


@all_dtypes
def test_masked_weights_are_exactly_zero(mask, dtype):
    _, weights = scaled_dot_product_attention(*make_qkv(dtype), mask)
    assert not weights[..., ~mask].any()


@all_dtypes
def test_weights_sum_to_one_except_in_fully_masked_rows(mask, dtype):
    _, weights = scaled_dot_product_attention(*make_qkv(dtype), mask)
    assert_close(weights.sum(dim=-1), mask.any(dim=-1).to(dtype).expand(2, 4, 3))


def test_scaling_precedes_product_so_float16_does_not_overflow():
    x = torch.full((2, 64), 40.0, dtype=torch.float16)  # each unscaled dot product is 102,400
    assert_close(scaled_dot_product_attention(x, x, x)[0], x)


def test_floating_point_mask_is_rejected():
    with pytest.raises(RuntimeError, match="boolean"):
        scaled_dot_product_attention(*make_qkv(), torch.ones(3, 5).tril())
