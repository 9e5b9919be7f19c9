"""Budgets in minutes, on a fake clock."""

from types import SimpleNamespace

import pytest
import torch
from tiny import (
    MUON,
    call_after_each_step,
    interrupt_at_step,
    read_metrics,
    skip_learning_curves,  # noqa: F401
    train_tiny,
)

from annotated_transformer.training.run import TranslationValidator


@pytest.fixture
def clock(monkeypatch):
    """A clock that only moves when told: a second for each step and three for each validation."""
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    for module in ("budget", "checkpoints", "run"):
        monkeypatch.setattr(f"annotated_transformer.training.{module}.time", clock)

    def advance_clock(seconds):
        clock.now += seconds

    def validate(self, trainer):
        advance_clock(3)
        return {"valid_loss": 1.0, "bleu": clock.now}, []

    monkeypatch.setattr(TranslationValidator, "validate", validate)
    with call_after_each_step(lambda trainer: advance_clock(1)):
        yield clock


@pytest.mark.parametrize("average", [1, 5])
def test_time_budget_includes_startup_and_final_validation(tmp_path, clock, average):
    train_tiny(tmp_path, steps=None, minutes=1, started=990.0, average=average, **MUON)
    assert 48 <= clock.now - 990 <= 60
    rates = [row["learning_rate"] for row in read_metrics(tmp_path, "loss")]
    assert rates[-1] < max(rates) / 4
    assert len(read_metrics(tmp_path, "bleu")) >= 3


def test_resumed_run_gets_only_the_remaining_time(tmp_path, clock):
    with interrupt_at_step(20):
        train_tiny(tmp_path, steps=None, minutes=1)
    clock.now += 5000
    train_tiny(tmp_path, steps=None, minutes=1, resume=True)
    assert 50 <= clock.now - 6000 <= 60


def test_elapsed_time_triggers_checkpoints_but_not_validations_under_a_step_budget(tmp_path, clock, monkeypatch):
    saved_steps = []
    monkeypatch.setattr(torch, "save", lambda state, file: saved_steps.append(state["progress"]["step"]))
    train_tiny(tmp_path, checkpoint_minutes=4 / 60)
    assert saved_steps == [4, 8]
    assert [row["step"] for row in read_metrics(tmp_path, "bleu")] == [10]
