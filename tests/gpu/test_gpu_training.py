"""Training on each device and in each precision. A case for an absent device is skipped."""

import pytest
import torch
from tiny import (
    MUON,
    PAIRS,
    call_after_each_step,
    copy_weights,
    interrupt_at_step,
    read_metrics,
    read_run_config,
    read_weights,
    skip_learning_curves,  # noqa: F401
    train_tiny,
)

from annotated_transformer import Translator, train
from annotated_transformer.training.run import Trainer

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
mps = pytest.mark.skipif(not torch.mps.is_available(), reason="needs Apple's MPS")
CUDA, MPS = pytest.param("cuda", marks=cuda), pytest.param("mps", marks=mps)
OPTIMIZERS = {"adam": {"learning_rate": 0.1}, "muon": MUON}


def read_losses(directory):
    return [row["loss"] for row in read_metrics(directory, "loss")]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_half_precision_losses_match_float32(tmp_path, device, precision, optimizer):
    overrides = {"dropout": 0, **OPTIMIZERS[optimizer]}
    train_tiny(tmp_path / "full", **overrides)
    train_tiny(tmp_path / "half", device=device, precision=precision, **overrides)
    assert read_losses(tmp_path / "half") == pytest.approx(read_losses(tmp_path / "full"), rel=0.05)
    assert {weight.dtype for weight in read_weights(tmp_path / "half").values()} == {torch.float32}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_an_overflow_in_fp16_skips_the_step_and_lowers_the_scale(tmp_path, device, optimizer):
    recorded = []

    def record_state(trainer):
        recorded.append((copy_weights(trainer.model), trainer.executor.scaler.get_scale()))
        trainer.executor.scaler.update(2.0**60)

    with call_after_each_step(record_state):
        train_tiny(tmp_path, device=device, precision="fp16", steps=2, **OPTIMIZERS[optimizer])
    torch.testing.assert_close(recorded[1][0], recorded[0][0], rtol=0, atol=0)
    assert recorded[1][1] == 2.0**59


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("device", [CUDA, MPS])
def test_gpu_losses_match_cpu_losses(tmp_path, device, optimizer):
    for name in ("cpu", device):
        train_tiny(tmp_path / name, device=name, dropout=0, **OPTIMIZERS[optimizer])
    assert read_losses(tmp_path / device) == pytest.approx(read_losses(tmp_path / "cpu"), rel=0.01)


@pytest.mark.parametrize("device", [CUDA, MPS])
def test_checkpoints_and_weights_move_between_devices(tmp_path, device):
    with interrupt_at_step(3):
        train_tiny(tmp_path, device=device, precision="auto", average=8, **MUON)
    with interrupt_at_step(6):
        train_tiny(tmp_path, device="cpu", resume=True)
    translator, on_cpu = train_tiny(tmp_path, device=device, resume=True), Translator.load(tmp_path, "cpu")
    assert translator.model.projection.weight.device.type == device
    torch.testing.assert_close(copy_weights(translator.model), copy_weights(on_cpu.model), rtol=0, atol=0)
    torch.testing.assert_close(*(item.attention(*PAIRS[0]).cross for item in (translator, on_cpu)), rtol=0, atol=1e-4)


@cuda
@pytest.mark.parametrize(("precision", "optimizer"), [("bf16", "adam"), ("bf16", "muon"), ("fp16", "adam")])
def test_step_does_not_synchronize_with_the_gpu(tmp_path, monkeypatch, precision, optimizer):
    step = Trainer.step

    def step_without_sync(trainer, pairs):
        torch.cuda.set_sync_debug_mode("error" if trainer.progress.step else "default")  # the first step sets things up
        try:
            step(trainer, pairs)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Trainer, "step", step_without_sync)
    train_tiny(tmp_path, device="cuda", precision=precision, micro_batch_tokens=32, **OPTIMIZERS[optimizer])
    assert read_run_config(tmp_path)["finished"]


@cuda
def test_compiling_does_not_change_the_steps(tmp_path):
    for compiled in (False, True):
        train_tiny(tmp_path / str(compiled), device="cuda", compile=compiled, dropout=0, learning_rate=0.1)
    assert read_losses(tmp_path / "True") == pytest.approx(read_losses(tmp_path / "False"), rel=0.01)


@cuda
def test_the_worst_batch_of_books_fits_in_16_gb(tmp_path):
    words = [str(number) for number in range(30_000)] * 3
    longest = [(" ".join(words[start : start + 350]),) * 2 for start in range(0, 256 * 350, 350)]
    torch.cuda.reset_peak_memory_stats()
    train(longest, tmp_path, preset="books", valid=[("1", "1")], steps=2, device="cuda", quiet=True)
    assert torch.cuda.max_memory_allocated() < 14e9
