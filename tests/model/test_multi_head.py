"""Multi-head attention: reference implementations, the KV cache and the `attend` override."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from annotated_transformer.errors import UserError
from annotated_transformer.model.attention import scaled_dot_product_attention
from annotated_transformer.model.multi_head import MultiHeadAttention, split_heads


class PositionRecordingAttention(MultiHeadAttention):
    def attend(self, q, k, v, mask, query_positions, key_positions):
        self.recorded_positions = query_positions.tolist(), key_positions.tolist()
        return super().attend(q, k, v, mask, query_positions, key_positions)


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.fixture
def comparison():
    """Inputs with a padded context, and the results of `MultiHeadAttention` and `nn.MultiheadAttention`."""
    attention, reference = MultiHeadAttention(12, 3), nn.MultiheadAttention(12, 3, batch_first=True)
    projections = attention.w_q, attention.w_k, attention.w_v
    with torch.no_grad():
        reference.in_proj_weight.copy_(torch.cat([projection.weight for projection in projections]))
        reference.in_proj_bias.copy_(torch.cat([projection.bias for projection in projections]))
    reference.out_proj.load_state_dict(attention.w_o.state_dict())
    x, context = torch.randn(2, 5, 12, requires_grad=True), torch.randn(2, 7, 12, requires_grad=True)
    key_mask = torch.arange(7) < torch.tensor([[7], [4]])
    return SimpleNamespace(
        inputs=(x, context),
        actual=attention(x, context, key_mask[:, None, None]),
        expected=reference(x, context, context, key_padding_mask=~key_mask, average_attn_weights=False),
    )


def make_cache(attention, context):
    """Return a KV cache that holds `context` and appends the keys and values that it is given."""
    cached_k, cached_v = (split_heads(linear(context), attention.heads) for linear in (attention.w_k, attention.w_v))
    return SimpleNamespace(update=lambda k, v: (torch.cat([cached_k, k], dim=2), torch.cat([cached_v, v], dim=2)))


@pytest.mark.parametrize(("d_model", "heads"), [(8, 2), (9, 3), (5, 1)])
def test_output_matches_loop_over_heads(d_model, heads):
    attention, x = MultiHeadAttention(d_model, heads), torch.randn(4, 3, d_model)
    chunks = (linear(x).chunk(heads, dim=-1) for linear in (attention.w_q, attention.w_k, attention.w_v))
    head_outputs = [scaled_dot_product_attention(q, k, v)[0] for q, k, v in zip(*chunks)]
    assert_close(attention(x, x)[0], attention.w_o(torch.cat(head_outputs, dim=-1)))


@pytest.mark.parametrize("heads", [3, 0, -2])
def test_invalid_head_count_error_names_both_values(heads):
    with pytest.raises(UserError, match=f"d_model=10 and heads={heads}"):
        MultiHeadAttention(10, heads)


def test_output_and_weights_match_pytorch(comparison):
    assert_close(comparison.actual, comparison.expected)


def test_gradients_match_pytorch(comparison):
    gradients, expected_gradients = (
        torch.autograd.grad(output.square().sum(), comparison.inputs)
        for output, _ in (comparison.actual, comparison.expected)
    )
    assert_close(gradients, expected_gradients)


def test_batched_output_matches_unbatched_when_batch_heads_and_length_are_equal():
    attention, x, lengths = MultiHeadAttention(8, 4), torch.randn(4, 4, 8), [4, 1, 3, 2]
    mask = (torch.arange(4) < torch.tensor(lengths)[:, None])[:, None, None]
    batch_output, _ = attention(x, x, mask)
    for row, length in enumerate(lengths):
        sequence = x[row, None, :length]
        assert_close(batch_output[row, :length], attention(sequence, sequence)[0][0])


@pytest.mark.parametrize("cached_count", [0, 4, 5])
def test_cached_keys_and_values_give_uncached_result(cached_count):
    attention, x, context = MultiHeadAttention(8, 2), torch.randn(1, 3, 8), torch.randn(1, 5, 8)
    cache = make_cache(attention, context[:, :cached_count])
    assert_close(attention(x, context[:, cached_count:], cache=cache), attention(x, context))


def test_default_positions_count_queries_and_all_keys_including_cached():
    attention = PositionRecordingAttention(8, 2)
    attention(torch.randn(1, 3, 8), torch.randn(1, 1, 8), cache=make_cache(attention, torch.randn(1, 4, 8)))
    assert attention.recorded_positions == ([0, 1, 2], [0, 1, 2, 3, 4])


def test_explicit_positions_are_passed_to_attend():
    attention = PositionRecordingAttention(8, 2)
    positions = torch.tensor([0, 0, 1, 1])
    attention(torch.randn(1, 2, 8), torch.randn(1, 4, 8), query_positions=positions[2:], key_positions=positions)
    assert attention.recorded_positions == ([1, 1], [0, 0, 1, 1])
