import torch

from annotated_transformer.analysis.trainable import SHALLOW, remove_layer_norm, remove_residuals


def test_remove_residuals_drops_every_skip_connection(build_arm_model):
    model = build_arm_model(SHALLOW, swap=remove_residuals)
    residuals = [module for name, module in model.named_modules() if name.endswith("_residual")]
    x, update = torch.randn(2, 3, 64)
    assert [torch.equal(residual(x, update), residual(-x, update)) for residual in residuals] == [True] * 10


def test_remove_layer_norm_leaves_no_layer_norm(build_arm_model):
    model = build_arm_model(SHALLOW, swap=remove_layer_norm)
    assert not any(isinstance(module, torch.nn.LayerNorm) for module in model.modules())
