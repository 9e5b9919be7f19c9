"""Choosing the run directory, and protecting existing ones."""

import pytest
from tiny import (
    crash_at_step,
    edit_json,
    interrupt_at_step,
    read_files,
    read_metrics,
    read_run_config,
    skip_learning_curves,  # noqa: F401
    train_tiny,
)

from annotated_transformer import UserError


def test_each_run_without_out_gets_its_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train_tiny(None, steps=1)
    with interrupt_at_step(4):
        train_tiny(None)
    train_tiny(None, resume=True)
    assert {path.name: len(read_metrics(path, "loss")) for path in (tmp_path / "runs").iterdir()} == {
        "toy": 1,
        "toy-2": 10,
    }


def test_run_without_saved_weights_can_be_restarted_with_other_settings(tmp_path):
    with crash_at_step(3):
        train_tiny(tmp_path)
    train_tiny(tmp_path, steps=1)
    assert [row["step"] for row in read_metrics(tmp_path, "loss")] == [1]


def test_existing_runs_and_models_are_never_overwritten(tmp_path, stopped_run):
    train_tiny(tmp_path / "finished", steps=1).save(tmp_path / "model")
    for name, cause in [("finished", "never overwritten"), ("model", "already has a"), ("run", "add resume=True")]:
        original = read_files(tmp_path / name)
        with pytest.raises(UserError, match=cause):
            train_tiny(tmp_path / name)
        assert read_files(tmp_path / name) == original


def test_resuming_a_missing_directory_does_not_start_a_run(tmp_path, run_cli):
    status, _, error = run_cli("train", "--resume", "--out", tmp_path / "runs/mien", "--device", "cpu")
    assert status == 2
    assert "no run to resume" in error
    assert not list(tmp_path.iterdir())


FOREIGN_NAMES = ["tokenizer.json", "model.safetensors", "run.json", "metrics.jsonl", "curve.png.partial", ".lock"]


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("has_run_file", [False, True], ids=["alone", "beside a foreign run.json"])
@pytest.mark.parametrize("name", FOREIGN_NAMES)
def test_foreign_files_are_left_untouched(tmp_path, name, has_run_file, resume):
    expected_files = dict.fromkeys([name, "run.json"] if has_run_file else [name], '{"format": 1, "owner": "other"}')
    for filename, content in expected_files.items():
        (tmp_path / filename).write_text(content)
    with pytest.raises(UserError, match="already has a|not written by annotated-transformer"):
        train_tiny(tmp_path, resume=resume)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == expected_files


@pytest.mark.parametrize("arguments", [[], ["--resume"], ["--resume", "--steps", "20"]])
def test_extending_a_finished_run_points_to_init(tmp_path, run_cli, arguments):
    train_tiny(tmp_path, steps=1)
    assert f"train with --init {tmp_path} and a new --out" in run_cli("train", "--out", tmp_path, *arguments)[2]


@pytest.mark.parametrize("depth", [500, 200_000])
def test_deeply_nested_run_file_is_rejected(stopped_run, assert_resume_rejected, depth):
    text = (stopped_run / "run.json").read_text()
    (stopped_run / "run.json").write_text(text.replace('"columns": null', '"columns": ' + "[" * depth + "]" * depth))
    assert_resume_rejected(stopped_run, "run.json is damaged")


@pytest.mark.parametrize("overrides", [{"data": 5}, {"settings": None}, {"finished": "no"}, {"init": []}])
def test_run_file_value_of_the_wrong_type_is_rejected(stopped_run, assert_resume_rejected, overrides):
    edit_json(stopped_run / "run.json", **overrides)
    assert_resume_rejected(stopped_run, "run.json is damaged")


@pytest.mark.parametrize(
    ("name", "value"), [("max_tokens", None), ("encoder_layers", 40_000), ("d_model", 10**8), ("max_tokens", 10**12)]
)
def test_absurd_setting_is_rejected_before_the_model_is_built(stopped_run, assert_resume_rejected, name, value):
    (stopped_run / "checkpoint.pt").unlink()
    edit_json(stopped_run / "run.json", settings=read_run_config(stopped_run)["settings"] | {name: value})
    assert_resume_rejected(stopped_run, name)
