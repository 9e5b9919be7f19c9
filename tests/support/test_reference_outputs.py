"""Reference outputs detect edits to the model's code, and have no side effects."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from annotated_transformer import ModelConfig, Transformer, UserError
from annotated_transformer.model import layers, multi_head, transformer
from annotated_transformer.model.attention import scaled_dot_product_attention
from annotated_transformer.model.embeddings import PositionalEncoding
from annotated_transformer.support import reference_outputs
from annotated_transformer.support.model_folder import BUNDLED_MODEL_DIRECTORY, load_model
from annotated_transformer.support.reference_outputs import compute_reference_outputs, verify_reference_outputs

CODE_EDITS = {
    "positions": (PositionalEncoding, "forward", lambda self, x, positions=None: x + self.table[1 : x.size(-2) + 1]),
    "padding mask": (transformer, "padding_mask", lambda ids: (ids >= 0)[:, None, None]),
    "causal mask": (transformer, "causal_mask", lambda length, device=None: torch.ones(length, length).tril(1) > 0),
    "scaling": (
        multi_head,
        "scaled_dot_product_attention",
        lambda q, *rest: scaled_dot_product_attention(2 * q, *rest),
    ),
    "activation": (layers.FeedForward, "forward", lambda self, x: self.w_2(F.gelu(self.w_1(x)))),
    "norm": (nn.LayerNorm, "forward", lambda self, x: F.rms_norm(x, self.normalized_shape, self.weight)),
}


@pytest.fixture(params=[False, True], ids=["post-norm", "pre-norm"])
def model(request):
    torch.manual_seed(0)
    return Transformer(ModelConfig(300, 200, 32, 64, 4, 2, 2, dropout=0.5, pre_norm=request.param))


@pytest.mark.parametrize("edit", CODE_EDITS)
def test_code_edit_is_detected_in_untrained_model(model, edit, monkeypatch):
    expected_outputs = compute_reference_outputs(model)
    monkeypatch.setattr(*CODE_EDITS[edit])
    with pytest.raises(UserError, match="runs/mine was saved with different model code: log-probabilities differ"):
        verify_reference_outputs(model, expected_outputs, "runs/mine")


def test_exception_in_forward_is_reported_in_one_line(model, monkeypatch):
    def fail(self, x):
        raise RuntimeError("first line\nsecond line")

    expected_outputs = compute_reference_outputs(model)
    monkeypatch.setattr(layers.FeedForward, "forward", fail)
    with pytest.raises(UserError, match=r"\A.*different model code: the forward pass raises RuntimeError.*\Z"):
        verify_reference_outputs(model, expected_outputs, "runs/mine")


def test_equivalent_attention_kernel_is_accepted(model, monkeypatch):
    expected_outputs = compute_reference_outputs(model)
    monkeypatch.setattr(
        multi_head, "scaled_dot_product_attention", lambda *args: (F.scaled_dot_product_attention(*args), None)
    )
    verify_reference_outputs(model, expected_outputs, "runs/mine")
    assert compute_reference_outputs(model) == pytest.approx(expected_outputs, abs=1e-4)


def test_rounding_error_of_trained_model_is_far_below_tolerance():
    model = load_model(BUNDLED_MODEL_DIRECTORY)[0].eval()
    batch = reference_outputs.build_reference_batch(model.config)
    assert (model(*batch) - model.double()(*batch)).abs().max() < reference_outputs.TOLERANCE / 10


def test_outputs_ignore_training_mode_and_autocast(model):
    with torch.autocast("cpu", torch.bfloat16):
        outputs = compute_reference_outputs(model)
    assert outputs == compute_reference_outputs(model.eval())


def test_model_is_not_modified(model):
    expected_weights = {name: weight.clone() for name, weight in model.state_dict().items()}
    compute_reference_outputs(model, torch.bfloat16)
    torch.testing.assert_close(model.state_dict(), expected_weights, rtol=0, atol=0)
    assert all(module.training for module in model.modules())


def test_random_state_is_preserved(model, monkeypatch):
    monkeypatch.setattr(layers.FeedForward, "forward", lambda self, x: x + torch.rand(()))
    expected_state = torch.get_rng_state()
    compute_reference_outputs(model)
    assert torch.equal(torch.get_rng_state(), expected_state)


def test_smallest_model_has_finite_outputs():
    model = Transformer(ModelConfig(4, 4, 2, 2, 1, 1, 1, max_positions=2))
    assert torch.tensor(compute_reference_outputs(model)).isfinite().all()
