"""Residual connections, and forward hooks on the sub-layers of the encoder and decoder layers."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from annotated_transformer.model.layers import DecoderLayer, EncoderLayer, Residual
from annotated_transformer.model.masks import causal_mask, padding_mask

SELF_ATTENTION = ["self_attention", "self_residual"]
CROSS_ATTENTION = ["cross_attention", "cross_residual"]
FEED_FORWARD = ["feed_forward", "feed_residual"]
SUBLAYERS = {EncoderLayer: SELF_ATTENTION + FEED_FORWARD, DecoderLayer: SELF_ATTENTION + CROSS_ATTENTION + FEED_FORWARD}

both_norm_orders = pytest.mark.parametrize("pre_norm", [False, True], ids=["post-norm", "pre-norm"])


def run_layer(layer):
    """Return the output states of `layer` for a fixed input."""
    torch.manual_seed(0)
    source, target = torch.randn(1, 5, 8), torch.randn(1, 3, 8)
    src_mask = padding_mask(torch.tensor([[4, 5, 6, 7, 0]]))
    inputs = (source, src_mask) if isinstance(layer, EncoderLayer) else (target, source, causal_mask(3), src_mask)
    return layer(*inputs)[0]


@both_norm_orders
def test_residual_matches_equation(pre_norm):
    torch.manual_seed(0)
    residual, x = Residual(8, dropout=0.0, pre_norm=pre_norm), torch.randn(2, 3, 8)
    expected_output = x + F.layer_norm(x, [8]).tanh() if pre_norm else F.layer_norm(x + x.tanh(), [8])
    assert_close(residual(x, residual.prepare_input(x).tanh()), expected_output)


@both_norm_orders
@pytest.mark.parametrize("layer_class", SUBLAYERS)
def test_forward_hooks_fire_once_on_each_sublayer_in_order(layer_class, pre_norm):
    layer, called_names = layer_class(8, 2, 16, pre_norm=pre_norm), []
    for name, sublayer in layer.named_children():
        sublayer.register_forward_hook(lambda module, inputs, output, name=name: called_names.append(name))
    run_layer(layer)
    assert called_names == SUBLAYERS[layer_class]


@both_norm_orders
@pytest.mark.parametrize(("layer_class", "name"), [(cls, name) for cls, names in SUBLAYERS.items() for name in names])
def test_forward_hook_can_replace_sublayer_output(layer_class, name, pre_norm):
    def negate_output(module, inputs, output):
        return (-output[0], output[1]) if isinstance(output, tuple) else -output

    torch.manual_seed(0)
    layer = layer_class(8, 2, 16, dropout=0.0, pre_norm=pre_norm)
    original_output = run_layer(layer)
    layer.get_submodule(name).register_forward_hook(negate_output)
    assert not torch.allclose(run_layer(layer), original_output, atol=1e-3)
