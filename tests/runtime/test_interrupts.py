"""Which signals are deferred, and what a run reports when it cannot save."""

import os
import signal
import subprocess
import sys
import time

import pytest
from tiny import (
    build_train_arguments,
    call_after_each_step,
    skip_learning_curves,  # noqa: F401
    train_tiny,
    write_tsv,
)

from annotated_transformer.runtime import interrupts
from annotated_transformer.training import run_setup

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGHUP")


def send_two_sigints(trainer):
    signal.raise_signal(signal.SIGINT)
    time.sleep(0.02)
    signal.raise_signal(signal.SIGINT)


def test_double_click_saves_the_run(tmp_path):
    with call_after_each_step(send_two_sigints), pytest.raises(KeyboardInterrupt, match="step 1 and saved"):
        train_tiny(tmp_path)
    assert (tmp_path / "checkpoint.pt").exists()


def test_later_second_sigint_stops_at_once_and_reports_the_skipped_save(tmp_path, monkeypatch):
    monkeypatch.setattr(interrupts, "DEBOUNCE_SECONDS", 0)
    with call_after_each_step(send_two_sigints), pytest.raises(KeyboardInterrupt, match="without saving.*resume=True"):
        train_tiny(tmp_path)
    assert not (tmp_path / "checkpoint.pt").exists()


def test_sigint_during_setup_reports_that_nothing_was_written(tmp_path, monkeypatch):
    monkeypatch.setattr(run_setup, "build_model", lambda *arguments: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt, match="nothing was written"):
        train_tiny(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_handlers_are_restored():
    expected_handlers = {number: signal.getsignal(number) for number in interrupts.list_stop_signals()}
    with pytest.raises(KeyboardInterrupt), interrupts.defer_signals():
        raise KeyboardInterrupt
    assert {number: signal.getsignal(number) for number in expected_handlers} == expected_handlers


@requires_posix
def test_sighup_stays_ignored_under_nohup():
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with interrupts.defer_signals() as signals:
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
    assert signals == []


@requires_posix
def test_sighup_saves_the_run_after_its_terminal_has_closed(tmp_path):
    out, (controller, terminal) = tmp_path / "run", os.openpty()
    arguments = build_train_arguments(out, write_tsv(tmp_path / "pairs.tsv"), "steps=1000000")
    with subprocess.Popen([sys.executable, "-m", "annotated_transformer", *arguments], stderr=terminal) as process:
        os.close(terminal)
        try:
            metrics_path = out / "metrics.jsonl"
            while process.poll() is None and not (metrics_path.exists() and metrics_path.read_text()):
                time.sleep(0.05)
            os.close(controller)
            process.send_signal(signal.SIGHUP)
            process.wait(timeout=120)
        finally:
            process.kill()
    assert (out / "checkpoint.pt").exists()
    assert process.returncode == 128 + signal.SIGHUP
