"""Every release must open the model, and resume the run, that release 0.1.0 left in fixtures/format_1."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from tiny import edit_json, read_metrics, read_run_config, skip_learning_curves  # noqa: F401

from annotated_transformer import Translator
from annotated_transformer.data.batches import shift_right

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_bytes())
INTERRUPTED_STEP = 110


@pytest.fixture
def fixtures_copy(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "copied here")


@pytest.mark.parametrize("name", ["model", "run"])
def test_saved_model_reproduces_log_probabilities_and_translations(fixtures_copy, name):
    translator = Translator.load(fixtures_copy / name, "cpu")
    for case in EXPECTED[name]:
        assert translator.languages.src_tokenizer.encode(case["source"]).ids == case["source_ids"]
        assert translator.languages.tgt_tokenizer.encode(case["target"]).ids == case["target_ids"]
        src, labels = torch.tensor([case["source_ids"]]), torch.tensor([case["target_ids"]])
        log_probs = translator.model(src, shift_right(labels)).gather(-1, labels[..., None])
        assert log_probs.flatten().tolist() == pytest.approx(case["log_probs"], abs=1e-4)
        assert translator.translate(case["source"]) == case["translation"]


@pytest.mark.parametrize("data", ["from --data", "from run.json"])
def test_resumed_run_reproduces_uninterrupted_metrics(fixtures_copy, run_cli, data):
    """The run has no dropout and one batch an epoch, so its losses depend only on what the checkpoint holds."""
    run, pairs = fixtures_copy / "run", fixtures_copy / "pairs.tsv"
    if data == "from run.json":
        edit_json(run / "run.json", data=str(pairs))
    status, _, stderr = run_cli(
        "train", "--resume", "--out", run, *(["--data", pairs] if data == "from --data" else [])
    )
    assert status == 0, stderr
    assert f"Resuming from step {INTERRUPTED_STEP}" in stderr, stderr
    assert read_run_config(run)["finished"]

    original_rows, rows = read_metrics(FIXTURES / "run"), read_metrics(run)
    assert rows[: len(original_rows)] == original_rows
    assert original_rows[-1]["step"] <= INTERRUPTED_STEP < rows[len(original_rows)]["step"]
    for row, expected in zip(rows[len(original_rows) :], EXPECTED["resumed"], strict=True):
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert Translator.load(run, "cpu").translate("The cat sleeps.") == "Le chat dort."


@pytest.mark.parametrize("name", ["model", "run"])
def test_saved_model_can_be_fine_tuned(fixtures_copy, run_cli, name):
    options = [
        "--data",
        fixtures_copy / "pairs.tsv",
        "--init",
        fixtures_copy / name,
        "--out",
        fixtures_copy / "tuned",
        "--steps",
        2,
    ]
    status, _, stderr = run_cli("train", *options, "--device", "cpu")
    assert status == 0, stderr
    assert read_run_config(fixtures_copy / "tuned")["finished"]
