import json
import math

import pytest
import torch
from tiny import interrupt_at_step, read_files

from annotated_transformer import UserError, train, train_language_model
from annotated_transformer.language_model.text_data import hold_out_blocks, tokenize_windows, train_byte_tokenizer
from annotated_transformer.language_model.text_preset import TEXT, scale_text_preset

SAMPLE_TEXT = "".join(f"{number} cats see {number} mice!\n" for number in range(10)) * 12
SETTINGS = {"d_model": 16, "max_tokens": 16, "batch_tokens": 64, "device": "cpu", "precision": "fp32", "workers": 2}


@pytest.fixture
def text_path(tmp_path):
    (tmp_path / "text.txt").write_text(SAMPLE_TEXT)
    return tmp_path / "text.txt"


def train_tiny(text_path, name, steps=6, **overrides):
    return train_language_model(text_path, text_path.with_name(name), quiet=True, steps=steps, **SETTINGS | overrides)


@pytest.fixture
def stopped_directory(text_path):
    with interrupt_at_step(3):
        train_tiny(text_path, "stopped", dropout=0.1)
    return text_path.with_name("stopped")


def test_held_out_blocks_are_removed_from_training_text():
    text = "".join(map(chr, range(1000, 2000)))
    train_text, valid_text = hold_out_blocks(text)
    assert (len(valid_text), sorted(train_text + valid_text)) == (50, list(text))


def test_windows_predict_every_token_after_the_first():
    tokenizer = train_byte_tokenizer("", 256)
    batch = tokenize_windows(tokenizer, "abcdefgh", 3).to_batch()
    texts = [tokenizer.decode_batch(ids.tolist()) for ids in (batch.src, batch.labels)]
    assert texts == [["abc", "def", "efg"], ["bcd", "efg", "fgh"]]


def test_larger_budget_gives_wider_model():
    widths = [scale_text_preset(TEXT, 1e9, flops).d_model for flops in (1e10, 1e12, 1e14)]
    assert widths[0] < widths[1] < widths[2]


def test_model_learns_to_continue_the_text(text_path):
    lm = train_tiny(text_path, "run", steps=80, learning_rate=0.02)
    assert lm.generate("\n3 cats see 3", 8, temperature=0).startswith(" mice!\n")


def test_reported_scores_match_their_definitions(text_path, tmp_path):
    (tmp_path / "valid.txt").write_text(valid_text := "é cats see 1 mice!\n" * 6, encoding="utf-8")
    lm = train_tiny(text_path, "run", valid=tmp_path / "valid.txt", max_tokens=128)
    ids = torch.tensor(lm.encode(valid_text))
    loss = torch.nn.functional.nll_loss(lm.model(ids[None, :-1])[0], ids[1:]).item()
    expected_scores = [math.exp(loss), loss * len(ids) / math.log(2) / len(valid_text.encode())]
    best = json.loads((tmp_path / "run/run.json").read_text())["best"]
    assert [best["perplexity"], best["bits_per_byte"]] == pytest.approx(expected_scores, rel=1e-4)


def test_resumed_run_matches_uninterrupted_run(text_path, stopped_directory, run_cli):
    train_tiny(text_path, "whole", dropout=0.1)
    assert run_cli("train", "--resume", "--out", stopped_directory)[0] == 0
    expected_weights = read_files(text_path.with_name("whole"))["model.safetensors"]
    assert read_files(stopped_directory)["model.safetensors"] == expected_weights


def test_resume_rejects_changed_text(text_path, stopped_directory, assert_resume_rejected):
    text_path.write_text(SAMPLE_TEXT + "!")
    assert_resume_rejected(stopped_directory, "the data has changed")


def test_unfinished_run_is_not_overwritten(text_path, stopped_directory):
    with pytest.raises(UserError, match="holds an unfinished run"):
        train_tiny(text_path, "stopped")


def test_train_rejects_language_model_run(stopped_directory):
    with pytest.raises(UserError, match="holds a language model's run"):
        train(out=stopped_directory, resume=True)


def test_translator_run_is_not_resumed_with_text(text_path, stopped_run, assert_resume_rejected):
    assert_resume_rejected(stopped_run, "holds a translator's run", "--text", text_path)


def test_fine_tuning_starts_from_the_initial_model(text_path, tmp_path):
    train_tiny(text_path, "first")
    train_tiny(text_path, "second", steps=1, init=tmp_path / "first")
    expected_loss = json.loads((tmp_path / "first/run.json").read_text())["best"]["valid_loss"]
    first_row = json.loads((tmp_path / "second/metrics.jsonl").read_text().splitlines()[0])
    assert first_row["valid_loss"] == pytest.approx(expected_loss)


@pytest.mark.parametrize(
    ("content", "options", "expected_message"),
    [
        ("", [], "the file is empty"),
        ("too short", [], "at least 100"),
        (SAMPLE_TEXT, ["--data", "toy"], "--data is for translators"),
        (SAMPLE_TEXT, ["--src", "de"], "src is a setting of translators"),
        (SAMPLE_TEXT, ["--set", "vocab_size=100"], "at least 256"),
        (SAMPLE_TEXT, ["--set", "heads=3"], "heads=3"),
        (SAMPLE_TEXT, ["--valid", "missing.txt"], "cannot be read"),
    ],
    ids=["empty", "short", "data", "src", "vocab_size", "heads", "missing"],
)
def test_invalid_input_is_one_line_and_writes_nothing(text_path, tmp_path, run_cli, content, options, expected_message):
    text_path.write_text(content)
    status, _, error = run_cli("train", "--text", text_path, "--out", tmp_path / "run", "--steps", 1, *options)
    assert (status, error.count("\n"), (tmp_path / "run").exists()) == (2, 1, False)
    assert expected_message in error
