"""Micro-batches, workers and the modules that the executor replaces."""

import pytest
import torch
from tiny import (
    MACHINE,
    call_after_each_step,
    skip_learning_curves,  # noqa: F401
    train_tiny,
)
from torch import nn

from annotated_transformer import ModelConfig, Transformer
from annotated_transformer.kernels.dropout import SlicedDropout
from annotated_transformer.training.executor import open_executor
from annotated_transformer.training.presets import Settings


def compute_first_gradient(out, **overrides):
    """Adam's first moment after one step, which is a tenth of the gradient."""
    moments = []
    with call_after_each_step(
        lambda trainer: moments.extend(state["exp_avg"] for state in trainer.optimizers[0].state.values())
    ):
        train_tiny(out, steps=1, batch_sentences=30, dropout=0, **overrides)
    return moments


@pytest.mark.parametrize("split", [{"micro_batch_tokens": 20}, {"micro_batch_tokens": 1}, {"workers": 3}])
def test_splitting_a_batch_gives_the_same_gradient(tmp_path, split):
    expected = compute_first_gradient(tmp_path / "uninterrupted", workers=1)
    torch.testing.assert_close(compute_first_gradient(tmp_path / "split", **split), expected, rtol=1e-4, atol=1e-7)


def test_open_executor_restores_modules_and_thread_count_after_an_error():
    model = Transformer(ModelConfig(5, 5, 2, 2, 1, 1, 1, dropout=0.1))
    model.tgt_embedding.dropout = nn.Dropout(0.4)
    expected_modules, expected_thread_count = list(model.modules()), torch.get_num_threads()
    with pytest.raises(KeyError), open_executor(model, Settings(workers=2, **MACHINE)):
        dropouts = model.src_embedding.dropout, model.tgt_embedding.dropout
        assert [(type(module), module.p) for module in dropouts] == [(SlicedDropout, 0.1), (SlicedDropout, 0.4)]
        raise KeyError
    assert list(model.modules()) == expected_modules
    assert torch.get_num_threads() == expected_thread_count
