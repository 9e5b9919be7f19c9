"""The stored keys of format 1, and what may change when a run is resumed."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from tiny import (
    MACHINE,
    MUON,
    PAIRS,
    SHAPE,
    assert_same_run,
    edit_json,
    interrupt_at_step,
    read_metrics,
    read_run_config,
    skip_learning_curves,  # noqa: F401
    train_tiny,
    write_tsv,
)

from annotated_transformer import UserError, train
from annotated_transformer.training.presets import Settings
from annotated_transformer.training.run_config import serialize_settings

EXPECTED_SETTINGS_KEYS = {
    *("src", "tgt", "tokenizer", "joint_vocabulary", "vocab_size", "min_frequency", "max_tokens", "augment"),
    *("d_model", "d_ff", "heads", "encoder_layers", "decoder_layers", "dropout", "pre_norm", "tie_weights"),
    *("batch_sentences", "batch_tokens", "label_smoothing", "optimiser", "schedule", "learning_rate", "warmup_steps"),
    *("muon_ratio", "weight_decay", "average", "seed", "minutes", "epochs", "steps", "validations"),
}
EXPECTED_MACHINE_KEYS = {"device", "precision", "micro_batch_tokens", "workers", "compile", "checkpoint_minutes"}


def test_run_json_has_the_format_1_keys(stopped_run):
    stored = read_run_config(stopped_run)
    assert stored.keys() == {
        *("format", "preset", "settings", "data", "valid", "columns", "init"),
        *("fingerprint", "machine", "finished", "best"),
    }
    assert stored["format"] == 1
    assert stored["settings"].keys() == EXPECTED_SETTINGS_KEYS | EXPECTED_MACHINE_KEYS


def test_checkpoint_has_the_format_1_keys(stopped_run):
    checkpoint = torch.load(stopped_run / "checkpoint.pt")
    assert checkpoint.keys() == {
        *("model", "optimisers", "scaler", "average", "losses"),
        *("progress", "tokenizers", "identity", "reference_outputs"),
    }
    assert checkpoint["identity"].keys() == EXPECTED_SETTINGS_KEYS | {"fingerprint"}
    assert checkpoint["progress"].keys() == {
        *("steps", "allowance", "closing", "done", "before", "step"),
        *("seconds", "sentences", "tokens", "valid_size", "best", "history"),
    }


def test_metrics_have_the_format_1_keys(stopped_run):
    rows = map(json.loads, (stopped_run / "metrics.jsonl").read_text().splitlines())
    assert set(map(tuple, rows)) == {
        ("step", "minutes", "tokens", "loss", "learning_rate"),
        ("step", "minutes", "tokens", "valid_loss", "bleu"),
    }


@dataclass(frozen=True)
class ExtendedSettings(Settings):
    rotary: bool = False


@pytest.mark.parametrize(("rotary", "expected_additions"), [(False, {}), (True, {"rotary": True})])
def test_later_setting_is_stored_only_when_it_differs_from_its_default(rotary, expected_additions):
    assert serialize_settings(ExtendedSettings(rotary=rotary)) == serialize_settings(Settings()) | expected_additions


@pytest.mark.parametrize(
    ("overrides", "expected_prefixes"),
    [
        ({"warmup_steps": 5, **MUON}, ["warmup_steps=5"]),
        ({"muon_ratio": 2, "weight_decay": 0.1}, ["muon_ratio=2", "weight_decay=0.1"]),
        ({"workers": 2, "precision": "fp16"}, ["workers=2"]),
        ({"warmup_steps": 5, "workers": 2, "min_frequency": 1}, []),
        ({"muon_ratio": 2, "weight_decay": 0.1, **MUON}, []),
    ],
)
def test_setting_without_effect_is_reported(tmp_path, capsys, overrides, expected_prefixes):
    train(PAIRS, tmp_path, preset="toy", steps=1, **SHAPE, **MACHINE | overrides)
    lines = capsys.readouterr().err.splitlines()
    assert [line.split()[0] for line in lines if "has no effect" in line] == expected_prefixes


def test_min_frequency_is_reported_when_fine_tuning(tmp_path, stopped_run, capsys):
    train_tiny(tmp_path / "tuned", init=stopped_run, steps=1, min_frequency=5, quiet=False)
    assert "min_frequency=5 has no effect" in capsys.readouterr().err


def test_numpy_and_pathlib_values_are_converted(tmp_path):
    data = write_tsv(tmp_path / "pairs.tsv")
    train_tiny(str(tmp_path / "plain"), str(data), dropout=0.25, pre_norm=True)
    numbers = {"steps": np.int64(10), "dropout": np.float32(0.25), "pre_norm": np.True_, "columns": np.array([1, 2])}
    with interrupt_at_step(4):
        train_tiny(tmp_path / "numpy", data, device=torch.device("cpu"), **numbers)
    train(out=tmp_path / "numpy", resume=True, quiet=True)
    assert_same_run(tmp_path / "plain", tmp_path / "numpy")


@pytest.mark.parametrize("source", ["pairs.tsv", "pairs", "toy"])
def test_a_moved_run_resumes_from_another_working_directory(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "toy").mkdir()
    write_tsv(tmp_path / "toy/train.tsv")
    write_tsv(tmp_path / "pairs.tsv")
    (tmp_path / "pairs").mkdir()  # the aligned files come before a directory of the same name
    for code, side in zip(("en", "fr"), zip(*PAIRS)):
        (tmp_path / f"pairs.{code}.txt").write_text("\n".join(side))
    with interrupt_at_step(4):
        train_tiny("first", source)
    monkeypatch.chdir((tmp_path / "first").rename(tmp_path / "moved"))
    train(out=".", resume=True, quiet=True)
    assert read_run_config(tmp_path / "moved")["finished"]


def test_a_run_resumes_with_other_machine_settings(tmp_path):
    with interrupt_at_step(4):
        train_tiny(tmp_path, precision="fp16", **MUON)
    edit_json(tmp_path / "run.json", settings=read_run_config(tmp_path)["settings"] | {"device": "cuda:99"})
    with pytest.raises(UserError, match="'cuda:99' is not available here; use device='auto'"):
        train(PAIRS, tmp_path, resume=True)
    train_tiny(tmp_path, resume=True, device="cpu", micro_batch_tokens=16, workers=2)
    assert read_run_config(tmp_path)["machine"] == "cpu in float32, 2 workers"
    assert [row["step"] for row in read_metrics(tmp_path, "loss")] == list(range(1, 11))


def test_data_given_as_an_object_must_be_given_again_in_any_form(tmp_path):
    with interrupt_at_step(4):
        train_tiny(tmp_path / "run")
    with pytest.raises(UserError, match="pass the same `data` again"):
        train(out=tmp_path / "run", resume=True)
    train_tiny(tmp_path / "run", write_tsv(tmp_path / "pairs.tsv"), resume=True)
    assert read_run_config(tmp_path / "run")["finished"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--steps 20", "has steps=10, not 20"),
        ("--set dropout=0.2", "has dropout=0.1, not 0.2"),
        ("--preset books", "has preset=toy, not books"),
    ],
)
def test_changed_setting_is_rejected(stopped_run, assert_resume_rejected, arguments, expected_message):
    assert_resume_rejected(stopped_run, expected_message, *arguments.split())


def test_edited_run_json_is_rejected(stopped_run, assert_resume_rejected):
    edit_json(stopped_run / "run.json", settings=read_run_config(stopped_run)["settings"] | {"d_model": 32})
    assert_resume_rejected(stopped_run, "disagree about d_model")


def test_newer_format_is_rejected(stopped_run, assert_resume_rejected):
    edit_json(stopped_run / "run.json", format=99)
    assert_resume_rejected(stopped_run, "run.json is in format 99, from a newer release")


def test_damaged_run_json_is_rejected(stopped_run, assert_resume_rejected):
    for text in ('{"format": 1}', '{"form', "[]"):
        (stopped_run / "run.json").write_text(text)
        assert_resume_rejected(stopped_run, "run.json is damaged")
