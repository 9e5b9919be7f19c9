"""Muon against `torch.optim.Muon`, and its invariance to stacking, threading and reloading."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from annotated_transformer.model.transformer import ModelConfig, Transformer
from annotated_transformer.training.muon import Muon, orthogonalize, split_parameters

SHAPES = [(24, 8), (8, 24), *[(12, 12)] * 10]  # 10 matrices of one shape exceed the stack size of 8

wide_and_tall = pytest.mark.parametrize("shape", [(3, 8, 32), (3, 32, 8)], ids=str)


def make_matrices():
    torch.manual_seed(0)
    return [nn.Parameter(torch.randn(shape)) for shape in SHAPES]


def run_steps(matrices, *optimizers, steps=range(3)):
    """Step `optimizers` with gradients seeded by each index in `steps`, and return `matrices`."""
    for step in steps:
        torch.manual_seed(step + 1)
        for scale, matrix in enumerate(matrices, start=1):
            matrix.grad = scale**2 * torch.randn_like(matrix)
        for optimizer in optimizers:
            optimizer.step()
    return matrices


@pytest.fixture(params=[True, False], ids=["tied", "untied"])
def model(request):
    return Transformer(ModelConfig(11, 11, 8, 16, 2, 1, 1, pre_norm=True, tie_weights=request.param))


@wide_and_tall
def test_orthogonalize_preserves_shape(shape):
    assert orthogonalize(torch.ones(shape)).shape == shape


@wide_and_tall
@pytest.mark.parametrize("scale", [1e-5, 1.0, 1e5])
def test_orthogonalize_gives_singular_values_near_one(shape, scale):
    torch.manual_seed(0)
    assert (torch.linalg.svdvals(orthogonalize(scale * torch.randn(shape))) - 1).abs().max() < 0.35


def test_zero_gradient_applies_only_weight_decay():
    matrix = nn.Parameter(torch.ones(4, 6))
    matrix.grad = torch.zeros(4, 6)
    Muon([matrix], lr=0.1, weight_decay=0.5).step()
    assert_close(matrix.data, torch.full((4, 6), 0.95))


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16], ids=str)
def test_update_matches_pytorch_within_bfloat16_rounding(precision):
    matrices, expected_matrices = make_matrices(), make_matrices()
    hyperparameters = {"lr": 0.02, "weight_decay": 0.1, "momentum": 0.9}
    run_steps(matrices, Muon(matrices, precision=precision, **hyperparameters))
    run_steps(expected_matrices, torch.optim.Muon(expected_matrices, **hyperparameters))
    for matrix, expected_matrix, initial_matrix in zip(matrices, expected_matrices, make_matrices()):
        assert (matrix - expected_matrix).norm() < 0.05 * (expected_matrix - initial_matrix).norm()


def test_stacked_update_matches_per_matrix_update():
    matrices, expected_matrices = make_matrices(), make_matrices()
    run_steps(expected_matrices, *(Muon([matrix]) for matrix in expected_matrices))
    assert_close(run_steps(matrices, Muon(matrices)), expected_matrices)


def test_threaded_update_matches_serial_update():
    matrices, expected_matrices = make_matrices(), make_matrices()
    run_steps(expected_matrices, Muon(expected_matrices))
    with ThreadPoolExecutor(2) as pool:
        assert_close(run_steps(matrices, Muon(matrices, map_function=pool.map)), expected_matrices)


def test_reloaded_optimizer_resumes_exactly():
    matrices = make_matrices()
    optimizer = Muon(matrices)
    reloaded_matrices = deepcopy(run_steps(matrices, optimizer))
    reloaded_optimizer = Muon(reloaded_matrices)
    reloaded_optimizer.load_state_dict(deepcopy(optimizer.state_dict()))
    expected_matrices = run_steps(matrices, optimizer, steps=range(3, 6))
    assert_close(run_steps(reloaded_matrices, reloaded_optimizer, steps=range(3, 6)), expected_matrices, atol=0, rtol=0)


def test_state_keys_and_stack_shapes_match_checkpoint_format():
    matrices = make_matrices()
    optimizer = Muon(matrices)
    run_steps(matrices, optimizer)
    state = optimizer.state_dict()["state"]
    shapes = {(index, key): tensor.shape for index, tensors in state.items() for key, tensor in tensors.items()}
    expected_shapes = {0: (1, 24, 8), 1: (1, 8, 24), 2: (8, 12, 12), 10: (2, 12, 12)}
    assert shapes == {(index, "average"): shape for index, shape in expected_shapes.items()}


def test_split_assigns_each_parameter_exactly_once(model):
    muon_parameters, adam_parameters = split_parameters(model)
    assert sorted(map(id, muon_parameters + adam_parameters)) == sorted(map(id, model.parameters()))


def test_split_assigns_only_embedding_and_projection_matrices_to_adam(model):
    _, adam_parameters = split_parameters(model)
    expected_matrices = {model.src_embedding.tokens.weight, model.tgt_embedding.tokens.weight, model.projection.weight}
    assert {parameter for parameter in adam_parameters if parameter.dim() > 1} == expected_matrices
