"""The `evaluation_mode` block."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch

from annotated_transformer.model.transformer import ModelConfig, Transformer
from annotated_transformer.runtime.modes import evaluation_mode

TIMEOUT_SECONDS = 30


def build_model():
    return Transformer(ModelConfig(30, 30, 16, 24, heads=2, encoder_layers=1, decoder_layers=1))


def get_training_flags(model):
    return [module.training for module in model.modules()]


@pytest.mark.parametrize("training", [True, False])
def test_evaluation_mode_clears_all_training_flags(training):
    model = build_model().train(training)
    model.decoder.train()
    with evaluation_mode(model):
        assert not any(get_training_flags(model))


def test_evaluation_mode_disables_gradients():
    with evaluation_mode(build_model()):
        assert not torch.is_grad_enabled()


@pytest.mark.parametrize("training", [True, False])
def test_evaluation_mode_restores_each_training_flag_after_exception(training):
    model = build_model().train(training)
    model.decoder.train(not training)
    expected_flags = get_training_flags(model)
    with pytest.raises(KeyError), evaluation_mode(model):
        raise KeyError
    assert get_training_flags(model) == expected_flags


def test_evaluation_mode_restores_gradients_after_exception():
    with pytest.raises(KeyError), evaluation_mode(build_model()):
        raise KeyError
    assert torch.is_grad_enabled()


def test_evaluation_mode_keeps_no_reference_to_model():
    model = build_model()
    with evaluation_mode(model):
        reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


@pytest.fixture
def overlapping_flags():
    """The training flags after the first of two overlapping threads' blocks exits, and after the second exits."""
    model, second_entered, first_exited = build_model(), Event(), Event()

    def run_second_block():
        with evaluation_mode(model):
            second_entered.set()
            assert first_exited.wait(TIMEOUT_SECONDS)
            return get_training_flags(model)

    with ThreadPoolExecutor(1) as pool:
        with evaluation_mode(model):
            future = pool.submit(run_second_block)
            assert second_entered.wait(TIMEOUT_SECONDS)
        first_exited.set()
        return future.result(), get_training_flags(model)


def test_evaluation_mode_holds_until_last_thread_exits(overlapping_flags):
    flags_after_first_exit, _ = overlapping_flags
    assert not any(flags_after_first_exit)


def test_training_mode_is_restored_after_last_thread_exits(overlapping_flags):
    _, flags_after_second_exit = overlapping_flags
    assert all(flags_after_second_exit)
