"""Invalid input and failures are reported in one line, and leave existing files intact."""

import pytest
import torch
from tiny import (
    MUON,
    PAIRS,
    build_train_arguments,
    edit_json,
    read_files,
    read_run_config,
    skip_learning_curves,  # noqa: F401
    train_tiny,
    write_tsv,
)

from annotated_transformer.training.executor import StepExecutor


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--data pair.tsv", "did you mean 'pairs.tsv'"),
        ("--valid missing.tsv", "missing.tsv: no such file"),
        ("--preset book", "did you mean 'books'"),
        ("--set d_modl=8", "did you mean 'd_model'"),
        ("--set d_model=wide", "d_model must be an integer"),
        ("--set dropout", "KEY=VALUE"),
        ("--set dropout=1", "below 1"),
        ("--set optimiser=adamw", "did you mean 'adam'"),
        ("--set heads=3", "heads=3"),
        ("--set max_tokens=1", "every pair is over the limit"),
        ("--steps 0", "steps must be above 0"),
        ("--minutes nan", "minutes must be above 0"),
        ("--steps 1 --epochs 1", "exactly one budget"),
        ("--seed 18446744073709551616", "seed must be below"),
        ("--device gpu", "'gpu' is not available"),
        ("--device cuda:99", "'cuda:99' is not available"),
        ("--init nowhere", "holds no model"),
        ("--out pairs.tsv/run", "cannot write"),
        ("--stpes 1", "unrecognized arguments"),
    ],
)
def test_invalid_argument_is_reported_in_one_line_and_creates_no_directory(
    tmp_path, monkeypatch, run_cli, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    data = write_tsv(tmp_path / "pairs.tsv")
    status, out, error = run_cli("train", "--data", "pairs.tsv", "--preset", "toy", *arguments.split())
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert cause in error
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.parametrize(
    ("overrides", "is_reported"), [({"warmup_steps": 4000}, True), ({"warmup_steps": 2}, False), (MUON, False)]
)
def test_warmup_longer_than_the_run_is_reported(tmp_path, capsys, overrides, is_reported):
    train_tiny(tmp_path, steps=2, quiet=False, **overrides)
    assert ("warm-up is fixed at" in capsys.readouterr().err) == is_reported


def test_resume_starts_a_new_run_when_none_exists(tmp_path, capsys):
    train_tiny(tmp_path / "new", resume=True, quiet=False)
    assert read_run_config(tmp_path / "new")["finished"]
    assert "starting at step 0" in capsys.readouterr().err


def test_finished_run_is_reported_without_its_data_or_device(tmp_path, run_cli):
    train_tiny(tmp_path, steps=1)
    edit_json(tmp_path / "run.json", settings=read_run_config(tmp_path)["settings"] | {"device": "cuda:99"})
    original = read_files(tmp_path)
    status, _, stderr = run_cli("train", "--resume", "--out", tmp_path)
    assert status == 0
    assert "already finished" in stderr
    assert read_files(tmp_path) == original


def test_changed_data_is_rejected(tmp_path, stopped_run, assert_resume_rejected):
    assert_resume_rejected(stopped_run, "the data has changed", "--valid", tmp_path / "pairs.tsv")
    for pairs in (PAIRS[::-1], [("one one!", "un un."), *PAIRS[1:]]):
        write_tsv(tmp_path / "pairs.tsv", pairs)
        assert_resume_rejected(stopped_run, "the data has changed")


@pytest.mark.parametrize(
    "allocate", [lambda: torch.empty(2**55), lambda: bytearray(2**60), torch.OutOfMemoryError("CUDA")]
)
def test_out_of_memory_error_suggests_working_arguments(tmp_path, monkeypatch, run_cli, allocate):
    step = StepExecutor.step

    def step_with_memory_limit(executor, *arguments):
        if executor.micro_batch_tokens > 50:
            raise allocate if isinstance(allocate, Exception) else allocate()
        return step(executor, *arguments)

    monkeypatch.setattr(StepExecutor, "step", step_with_memory_limit)
    data = write_tsv(tmp_path / "pairs.tsv")
    status, _, error = run_cli(*build_train_arguments(tmp_path / "run", data, "micro_batch_tokens=100", "workers=1"))
    advice = error.splitlines()[-1].removeprefix("error: out of memory: add ").split(", which")[0]
    assert status == 2
    assert advice.startswith("--set micro_batch_tokens=50")
    assert run_cli("train", *advice.split())[0] == 0


def test_missing_triton_is_reported_in_one_line(stopped_run, monkeypatch, run_cli):
    from torch._inductor.exc import TritonMissing

    def step(*_):
        raise TritonMissing(None)

    monkeypatch.setattr(torch, "compile", lambda module, dynamic: module)
    monkeypatch.setattr(StepExecutor, "step", step)
    status, _, stderr = run_cli("train", "--resume", "--out", stopped_run, "--set", "compile=true")
    assert status == 2
    assert stderr.splitlines()[-1].startswith("error: torch.compile failed (Cannot find a working triton")


def test_missing_compiler_error_suggests_working_arguments(stopped_run, monkeypatch, run_cli):
    from torch._dynamo.exc import BackendCompilerFailed

    def step(*_):
        raise BackendCompilerFailed(step, RuntimeError("No working C++ compiler results\nin the path"), None)

    with monkeypatch.context() as patcher:
        patcher.setattr(torch, "compile", lambda module, dynamic: module)
        patcher.setattr(StepExecutor, "step", step)
        status, _, stderr = run_cli("train", "--resume", "--out", stopped_run, "--set", "compile=true")
    assert status == 2
    assert "No working C++ compiler" in stderr.splitlines()[-1]
    assert stderr.endswith("compile=false\n")
    assert run_cli("train", "--resume", "--out", stopped_run, "--set", "compile=false")[0] == 0
