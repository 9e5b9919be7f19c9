"""The training step, gradient accumulation and loss scaling."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.amp import GradScaler
from torch.optim import SGD
from torch.testing import assert_close

from annotated_transformer.data.batches import Batch, Corpus
from annotated_transformer.data.token_sequences import TokenSequences
from annotated_transformer.data.tokenizer import EOS
from annotated_transformer.learning.loss import smoothed_loss
from annotated_transformer.learning.optimiser import adam
from annotated_transformer.learning.step import Objective, compute_mean_loss, train_step
from annotated_transformer.model.transformer import ModelConfig, Transformer

SEQUENCES = TokenSequences.from_lists([[5, EOS], [*range(6, 25), EOS]])  # 2 and 20 tokens
CORPUS = Corpus(SEQUENCES, SEQUENCES)
FULL_BATCH, MICRO_BATCHES = CORPUS.to_batch(), [CORPUS.select([row]).to_batch() for row in (0, 1)]


class BigramModel(nn.Embedding):
    def forward(self, src, tgt):
        return super().forward(tgt).log_softmax(dim=-1)


def build_model(dropout=0.0):
    torch.manual_seed(0)
    return Transformer(ModelConfig(30, 30, 16, 24, heads=2, encoder_layers=1, decoder_layers=1, dropout=dropout))


def run_sgd_step(batches, scaler=None):
    """Return the loss and the updated weights. Unlike Adam's, SGD's update depends on the gradient's scale."""
    model = build_model()
    return train_step(Objective(model), batches, [SGD(model.parameters(), lr=1.0)], scaler), model.state_dict()


@pytest.fixture(scope="module")
def overflowed_step():
    """The model and the scaler after a float16 step whose scaled gradients overflow."""
    model, scaler = build_model(), GradScaler("cpu", init_scale=2.0**40)
    train_step(Objective(model, precision=torch.float16), MICRO_BATCHES, [adam(model.parameters())], scaler)
    return model, scaler


@pytest.fixture(scope="module", params=[torch.float32, torch.bfloat16], ids=str)
def trained_run(request):
    """The model and its losses after 20 steps on one batch."""
    model = build_model()
    objective, optimizer = Objective(model, precision=request.param), adam(model.parameters(), 0.01)
    return model, [train_step(objective, [FULL_BATCH], [optimizer]) for _ in range(20)]


def test_objective_accepts_model_without_projection():
    model = BigramModel(30, 30)
    assert_close(Objective(model)(FULL_BATCH), smoothed_loss(model(None, FULL_BATCH.tgt), FULL_BATCH.labels))


def test_objective_moves_batch_to_parameter_device(monkeypatch):
    class DeviceObjective(Objective):
        def loss(self, batch):
            return batch.src.device

    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())  # autocast rejects the meta device
    assert DeviceObjective(BigramModel(30, 30, device="meta"))(FULL_BATCH).type == "meta"


def test_unequal_micro_batches_match_full_batch_step():
    assert_close(run_sgd_step(MICRO_BATCHES), run_sgd_step([FULL_BATCH]))


def test_extra_padding_does_not_change_step():
    padded_batch = Batch(*(F.pad(ids, (0, 350 - ids.size(1))) for ids in FULL_BATCH[:3]), FULL_BATCH.token_count)
    assert_close(run_sgd_step([padded_batch]), run_sgd_step([FULL_BATCH]))


def test_gradients_are_unscaled_before_update():
    assert_close(run_sgd_step(MICRO_BATCHES, GradScaler("cpu")), run_sgd_step(MICRO_BATCHES))


@pytest.mark.parametrize("scaler_enabled", [False, True])
def test_step_clears_gradients(scaler_enabled):
    model = build_model()
    train_step(Objective(model), MICRO_BATCHES, [SGD(model.parameters())], GradScaler("cpu", enabled=scaler_enabled))
    assert all(parameter.grad is None for parameter in model.parameters())


def test_overflow_skips_update(overflowed_step):
    model, _ = overflowed_step
    assert_close(model.state_dict(), build_model().state_dict(), atol=0, rtol=0)


def test_overflow_halves_loss_scale(overflowed_step):
    _, scaler = overflowed_step
    assert scaler.get_scale() == 2.0**39


def test_repeated_steps_reduce_loss(trained_run):
    _, losses = trained_run
    assert losses[-1] < 0.7 * losses[0]


def test_loss_and_parameters_stay_float32(trained_run):
    model, losses = trained_run
    assert {tensor.dtype for tensor in [losses[-1], *model.parameters()]} == {torch.float32}


def test_mean_loss_is_per_token_without_dropout():
    objective = Objective(build_model(dropout=0.5))
    expected_loss = deepcopy(objective).eval()(FULL_BATCH).item() / 22
    assert compute_mean_loss(objective, MICRO_BATCHES) == pytest.approx(expected_loss, rel=1e-5)
