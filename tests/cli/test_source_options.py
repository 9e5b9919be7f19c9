"""Several `--data`, `SRC_FILE,TGT_FILE`, `--encoding` and `--dump`, from the command line to `run.json`."""

from pathlib import Path

import pytest
from tiny import (  # noqa: F401
    PAIRS,
    build_train_arguments,
    interrupt_at_step,
    read_run_config,
    skip_learning_curves,
    train_tiny,
    write_tsv,
)


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_repeated_data_option_trains_on_every_source(run_cli):
    paths = write_tsv(Path("a.tsv"), PAIRS[:20]), write_tsv(Path("b.tsv"), PAIRS[20:])
    arguments = build_train_arguments("run", paths[0], "steps=1", "--data", paths[1], "--valid", paths[1])
    assert "a.tsv + b.tsv: 30 pairs read" in run_cli(*arguments)[2]


def test_run_with_several_sources_and_encoding_resumes_from_other_directory(tmp_path, monkeypatch, run_cli):
    for name, sentences in zip(("source.txt", "reference.txt"), zip(*PAIRS[20:])):
        Path(name).write_text("\n".join(f"{sentence} é" for sentence in sentences), encoding="mac-roman")
    sources = [write_tsv(Path("a.tsv"), PAIRS[:20]), "source.txt,reference.txt"]
    with interrupt_at_step(3):
        train_tiny(tmp_path / "run", sources, encoding="mac-roman")
    monkeypatch.chdir("run")
    assert run_cli("train", "--resume", "--out", tmp_path / "run")[0] == 0
    assert read_run_config(tmp_path / "run")["encoding"] == "mac-roman"


def test_dump_is_read_back_unchanged(run_cli):
    Path("a.csv").write_text('en,fr\n"""Yes, I do.""","""Oui, je le veux."""\nThe cat sleeps.,Le chat dort.\n')
    Path("dump.tsv").write_text(run_cli("corpus", "a.csv", "--dump")[1])
    assert '"Yes, I do."  ->  "Oui, je le veux."' in run_cli("corpus", "dump.tsv")[1]


def test_report_escapes_terminal_codes(run_cli):
    report = run_cli("corpus", write_tsv(Path("a.tsv"), [("\x1b[31mRed.", "Rouge.")]))[1]
    assert "\\x1b[31mRed." in report
