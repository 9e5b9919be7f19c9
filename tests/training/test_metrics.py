"""The learning curve, TensorBoard events and messages."""

import sys

import pytest
from tiny import (
    crash_at_step,
    read_metrics,
    read_run_config,
    skip_learning_curves,  # noqa: F401
    train_tiny,
)


def test_curve_is_saved_without_tensorboard(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    train_tiny(tmp_path, steps=2)
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert not (tmp_path / "tensorboard").exists()


def test_tensorboard_shows_each_step_once_after_a_crash(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with crash_at_step(8):
        train_tiny(tmp_path, validations=2)
    train_tiny(tmp_path, resume=True)
    board = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name in ("loss", "bleu"):
        expected = [(row["step"], pytest.approx(row[name])) for row in read_metrics(tmp_path, name)]
        assert [(event.step, event.value) for event in board.Scalars(name)] == expected
    assert [event.step for event in board.Scalars("loss")] == list(range(1, 11))


def test_training_continues_when_stderr_is_closed(tmp_path, monkeypatch):
    def write(text):
        raise BrokenPipeError

    monkeypatch.setattr(sys.stderr, "write", write)
    train_tiny(tmp_path, steps=1, quiet=False)
    assert read_run_config(tmp_path)["finished"]


def test_validation_samples_escape_control_characters(tmp_path, capsys):
    train_tiny(tmp_path, valid=[("I am \x1b[2Jcold.", "J'ai froid.")], steps=1, quiet=False)
    assert r"I am \x1b[2Jcold." in capsys.readouterr().err
