"""Saving checkpoints, and resuming from them."""

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from tiny import (
    MUON,
    PAIRS,
    assert_same_run,
    build_train_arguments,
    call_after_each_step,
    crash_at_step,
    interrupt_at_step,
    read_files,
    read_run_config,
    read_weights,
    skip_learning_curves,  # noqa: F401
    stub_validations,
    train_tiny,
    write_tsv,
)

from annotated_transformer import UserError, train
from annotated_transformer.model.layers import FeedForward
from annotated_transformer.support.model_folder import load_model, save_model
from annotated_transformer.training.checkpoints import CheckpointManager

CONFIGURATIONS = {
    "adam": {},
    "muon": MUON,
    "averaging": {"average": 8},
    "workers in bf16": {"workers": 2, "precision": "bf16", **MUON},
    "loss scaling": {"precision": "fp16", **MUON},
    "tied bpe": {"tokenizer": "bpe", "vocab_size": 40, "joint_vocabulary": True, "tie_weights": True},
    "epochs": {"steps": None, "epochs": 2, "validations": 3},
    "two batch limits": {"batch_tokens": 40},
}


@pytest.mark.parametrize("overrides", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
def test_a_resumed_run_ends_with_identical_weights_and_metrics(tmp_path, overrides):
    train_tiny(tmp_path / "uninterrupted", dropout=0.3, **overrides)
    with interrupt_at_step(4):  # the end of the first epoch
        train_tiny(tmp_path / "resumed", dropout=0.3, **overrides)
    with interrupt_at_step(6):  # the middle of the second
        train_tiny(tmp_path / "resumed", resume=True, **overrides)
    train(PAIRS, tmp_path / "resumed", batch_sentences=8, resume=True, quiet=True)
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.parametrize("step", [2, 8], ids=["before the first checkpoint", "after it"])
def test_crashed_run_repeats_the_unsaved_steps(tmp_path, step):
    train_tiny(tmp_path / "uninterrupted", validations=2)
    with crash_at_step(step):
        train_tiny(tmp_path / "resumed", validations=2)
    train_tiny(tmp_path / "resumed", resume=True)
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_signal_saves_the_run_and_the_lock_excludes_a_second_run(tmp_path, run_cli, name):
    number = signal.Signals[name]
    out, data = tmp_path / "run", write_tsv(tmp_path / "pairs.tsv")
    arguments = [sys.executable, "-m", "annotated_transformer", *build_train_arguments(out, data, "steps=1000000")]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not (
                (out / "metrics.jsonl").exists() and (out / "metrics.jsonl").read_text()
            ):
                time.sleep(0.05)
            status, _, error = run_cli("train", "--resume", "--out", out)
            assert status == 2
            assert "another run is using" in error
            process.send_signal(number)
            stderr = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + number
    assert "Traceback" not in stderr
    assert stderr.endswith(f"continue with --resume --out {out}\n")
    step = int(stderr.split("stopped at step ")[1].split()[0])
    with interrupt_at_step(step + 1):
        train(out=out, resume=True, quiet=True)


def test_fine_tuning_resumes_without_the_initial_model(tmp_path):
    train_tiny(tmp_path / "base", steps=1)
    train_tiny(tmp_path / "uninterrupted", init=tmp_path / "base")
    with interrupt_at_step(4):
        train_tiny(tmp_path / "resumed", init=tmp_path / "base")
    (tmp_path / "base").rename(tmp_path / "elsewhere")
    train_tiny(tmp_path / "resumed", resume=True)
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.parametrize("step", [7, 10], ids=["at a checkpoint", "at a validation"])
def test_nan_weights_never_replace_saved_ones(stopped_run, step):
    def corrupt_weights(trainer):
        if trainer.progress.step == step:
            trainer.model.projection.weight.data.fill_(torch.nan)
            signal.raise_signal(signal.SIGTERM)

    original = read_files(stopped_run)
    with call_after_each_step(corrupt_weights), pytest.raises(UserError, match=f"NaN by step {step}"):
        train(out=stopped_run, resume=True, quiet=True)
    assert all(read_files(stopped_run)[name] == original[name] for name in ("checkpoint.pt", "model.safetensors"))


KILLED_WHILE_SAVING = """
import os, signal, sys, torch
from annotated_transformer import train

def save(state, file):
    file.write(b"PK half a checkpoint")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)

torch.save = save
train(out=sys.argv[1], resume=True, checkpoint_minutes=1e-9)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_sigkill_during_a_write_keeps_the_previous_checkpoint(tmp_path, stopped_run):
    expected = shutil.copytree(stopped_run, tmp_path / "uninterrupted")
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, stopped_run], capture_output=True, timeout=120)
    assert killed.returncode == -signal.SIGKILL
    assert (stopped_run / "checkpoint.pt.partial").exists()
    for directory in (expected, stopped_run):
        train(out=directory, resume=True, quiet=True)
    assert_same_run(expected, stopped_run)
    assert not list(stopped_run.glob("*.partial"))


@pytest.mark.parametrize(("limit", "name"), [(100, "run.json"), (20_000, "checkpoint.pt")])
def test_full_disk_keeps_the_previous_checkpoint(tmp_path, stopped_run, limit, name):
    resource = pytest.importorskip("resource")
    expected, original = shutil.copytree(stopped_run, tmp_path / "uninterrupted"), read_files(stopped_run)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError, match=f"cannot write .*{name}: File too large"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
            train(out=stopped_run, resume=True, quiet=True, checkpoint_minutes=1e-9)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_files(stopped_run).keys() == original.keys()
    assert read_files(stopped_run)["checkpoint.pt"] == original["checkpoint.pt"]
    for directory in (expected, stopped_run):
        train(out=directory, resume=True, quiet=True)
    assert_same_run(expected, stopped_run)


def test_damaged_checkpoint_is_rejected_with_working_advice(tmp_path, stopped_run, assert_resume_rejected, run_cli):
    expected = (stopped_run / "checkpoint.pt").read_bytes()
    middle = len(expected) // 2
    for damaged in (b"", expected[:middle], expected[:middle] + b"\xff" * 300 + expected[middle + 300 :]):
        (stopped_run / "checkpoint.pt").write_bytes(damaged)
        assert_resume_rejected(
            stopped_run, f"damaged or truncated, and nothing was changed; to continue, train with --init {stopped_run}"
        )
    assert run_cli(*build_train_arguments(tmp_path / "new", tmp_path / "pairs.tsv", "--init", stopped_run))[0] == 0


def test_checkpoint_with_a_pickled_object_is_rejected(stopped_run, assert_resume_rejected):
    torch.save(torch.load(stopped_run / "checkpoint.pt") | {"extra": Path("an object")}, stopped_run / "checkpoint.pt")
    assert_resume_rejected(stopped_run, "holds more than plain data")


def test_resuming_with_an_edited_forward_pass_is_rejected(stopped_run, assert_resume_rejected, monkeypatch):
    monkeypatch.setattr(FeedForward, "forward", lambda self, x: self.w_2(self.w_1(x).tanh()))
    assert_resume_rejected(stopped_run, "checkpoint.pt was saved with different model code")


def test_resuming_with_different_parameters_is_rejected(stopped_run, assert_resume_rejected):
    checkpoint = torch.load(stopped_run / "checkpoint.pt")
    checkpoint["model"]["gate.weight"] = torch.zeros(1)
    torch.save(checkpoint, stopped_run / "checkpoint.pt")
    assert_resume_rejected(stopped_run, "checkpoint.pt was saved with different model code")


@pytest.mark.parametrize(("bleu", "expected_step"), [(10, 5), (90, 10)], ids=["worse", "better"])
def test_weights_of_a_deleted_checkpoint_stay_until_beaten(tmp_path, monkeypatch, bleu, expected_step):
    recorded = stub_validations(monkeypatch, [(1, 50), (1, 0), (1, bleu)])
    with interrupt_at_step(6):
        train_tiny(tmp_path, validations=2)
    (tmp_path / "checkpoint.pt").unlink()
    train_tiny(tmp_path, resume=True, workers=2)
    assert read_run_config(tmp_path)["best"]["step"] == expected_step
    torch.testing.assert_close(read_weights(tmp_path), recorded[0 if bleu < 50 else 2], rtol=0, atol=0)


def test_weights_saved_just_before_a_crash_are_not_replaced_by_worse_ones(tmp_path, monkeypatch):
    recorded = stub_validations(monkeypatch, [(1, 10), (1, 50), (1, 20), (1, 30)])
    with interrupt_at_step(5):
        train_tiny(tmp_path, steps=12, validations=3)
    with monkeypatch.context() as patcher, pytest.raises(ZeroDivisionError):
        patcher.setattr(CheckpointManager, "save_checkpoint", lambda self, state: 1 / 0)
        train(PAIRS, tmp_path, resume=True, quiet=True)
    train(PAIRS, tmp_path, resume=True, quiet=True)
    assert read_run_config(tmp_path)["best"]["bleu"] == 50
    torch.testing.assert_close(read_weights(tmp_path), recorded[1], rtol=0, atol=0)


def test_weights_of_unknown_score_are_not_resumed_without_a_checkpoint(stopped_run, assert_resume_rejected):
    save_model(stopped_run, *load_model(stopped_run))
    (stopped_run / "checkpoint.pt").unlink()
    assert_resume_rejected(stopped_run, f"resuming could replace it; train with --init {stopped_run}")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_resumed_run_saves_a_model_again_if_its_file_is_missing(tmp_path, monkeypatch, name):
    recorded = stub_validations(monkeypatch, [(1, 50), (1, 10)])
    with interrupt_at_step(6):
        train_tiny(tmp_path, validations=2)
    (tmp_path / name).unlink()
    train_tiny(tmp_path, resume=True)
    torch.testing.assert_close(read_weights(tmp_path), recorded[1], rtol=0, atol=0)


def test_damaged_weights_are_not_replaced_by_resuming(stopped_run, assert_resume_rejected):
    (stopped_run / "model.safetensors").write_text("other content")
    assert_resume_rejected(stopped_run, "model.safetensors is damaged")
