"""A corpus and a model small enough that a complete run takes a fraction of a second, and helpers to inspect runs."""

import json
import signal
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file

from annotated_transformer import train
from annotated_transformer.runtime.interrupts import TrainingInterrupted
from annotated_transformer.training.metrics import MetricsLogger
from annotated_transformer.training.run import Trainer, TranslationValidator

NUMBERS = list(zip(["one", "two", "three", "four", "five"], ["un", "deux", "trois", "quatre", "cinq"]))
PAIRS = [
    tuple(" ".join([first_word] + [repeated_word] * count) + "." for first_word, repeated_word in zip(first, repeated))
    for first in NUMBERS
    for repeated in NUMBERS[:3]
    for count in (1, 4)
]
SHAPE = {"d_model": 16, "d_ff": 32, "heads": 2, "encoder_layers": 1, "decoder_layers": 1}
MACHINE = {"device": "cpu", "precision": "fp32"}
TINY = {"preset": "toy", **SHAPE, **MACHINE, "batch_sentences": 8, "warmup_steps": 10, "steps": 10, "quiet": True}
MUON = {"optimiser": "muon", "schedule": "linear", "learning_rate": 0.003}


def train_tiny(directory, data=PAIRS, **overrides):
    """Train for ten steps; an epoch has four."""
    return train(data, directory, **TINY | overrides)


def build_train_arguments(directory, data, *extra_arguments):
    """Return the command-line arguments that are equivalent to `train_tiny`."""
    settings = [f"{name}={value}" for name, value in TINY.items() if name not in ("preset", "quiet")]
    paths = ["--data", str(data), "--out", str(directory)]
    return ["train", *paths, "--preset", "toy", "--set", *settings, *extra_arguments]


def write_tsv(path, pairs=PAIRS):
    path.write_text("en\tfr\n" + "".join(f"{source}\t{target}\n" for source, target in pairs), encoding="utf-8")
    return path


@pytest.fixture(autouse=True)
def skip_learning_curves(request, monkeypatch):
    """Plotting takes longer than a tiny run, so only tests with "curve" in their name save the learning curve."""
    if "curve" not in request.node.name:
        monkeypatch.setattr(MetricsLogger, "save_curve", lambda self: None)


def call_after_each_step(callback):
    """Return a context in which `callback(trainer)` follows every training step."""
    original_step = Trainer.step

    def step_and_call(trainer, pairs):
        original_step(trainer, pairs)
        callback(trainer)

    return patch.object(Trainer, "step", step_and_call)


@contextmanager
def interrupt_at_step(step):
    """Send SIGINT to the run in this block during `step`, and check that it stops there."""

    def send_signal(trainer):
        if trainer.progress.step == step:
            signal.raise_signal(signal.SIGINT)

    expected_message = f"stopped at step {step} and saved"
    with call_after_each_step(send_signal), pytest.raises(TrainingInterrupted, match=expected_message):
        yield


@contextmanager
def crash_at_step(step):
    """Make the run in this block fail during `step`, without saving."""
    with call_after_each_step(lambda trainer: 1 / (step - trainer.progress.step)), pytest.raises(ZeroDivisionError):
        yield


def read_weights(directory):
    return load_file(directory / "model.safetensors")


def copy_weights(model):
    return {name: parameter.detach().cpu().clone() for name, parameter in model.named_parameters()}


def read_metrics(directory, key="step"):
    """Return the rows that have `key`, without `minutes`, which depends on the clock."""
    rows = map(json.loads, (directory / "metrics.jsonl").read_text().splitlines())
    return [{name: row[name] for name in row if name != "minutes"} for row in rows if key in row]


def read_run_config(directory):
    return json.loads((directory / "run.json").read_text())


def edit_json(path, **overrides):
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file() and path.name != ".lock"}


def assert_same_run(expected_directory, actual_directory):
    torch.testing.assert_close(read_weights(actual_directory), read_weights(expected_directory), rtol=0, atol=0)
    assert read_metrics(actual_directory) == read_metrics(expected_directory)


def stub_validations(monkeypatch, scores):
    """Make the validations give these (loss, BLEU) `scores`. Returns a list that gets the weights at each."""
    recorded, scores = [], iter(scores)

    def validate(self, trainer):
        recorded.append(copy_weights(trainer.model))
        return dict(zip(("valid_loss", "bleu"), next(scores))), []

    monkeypatch.setattr(TranslationValidator, "validate", validate)
    return recorded
