import io
import signal
import sys

import pytest
from tiny import interrupt_at_step, read_files, train_tiny, write_tsv

from annotated_transformer import train
from annotated_transformer.cli import main


@pytest.fixture(scope="session", autouse=True)
def enable_sigint():
    """A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C need its default handler."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory):
    """The directory of a short run on the built-in corpus, whose model translates most sentences correctly."""
    directory = tmp_path_factory.mktemp("toy")
    train(out=directory, steps=500, validations=1, device="cpu", quiet=True)
    return directory


@pytest.fixture
def run_cli(capsys, monkeypatch):
    """Run the command line in this process. Returns its exit status, stdout and stderr."""

    def run_command(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run_command


@pytest.fixture
def stopped_run(tmp_path):
    """A run stopped at step 6 of 10, with a best model from step 5. Its data is beside it in pairs.tsv."""
    with interrupt_at_step(6):
        train_tiny(tmp_path / "run", write_tsv(tmp_path / "pairs.tsv"), validations=2)
    return tmp_path / "run"


@pytest.fixture
def assert_resume_rejected(run_cli):
    """Check that resuming the run in `directory` is rejected in one line, and overrides nothing."""

    def assert_rejected(directory, cause, *extra):
        original = read_files(directory)
        status, out, error = run_cli("train", "--resume", "--out", directory, *extra)
        assert (status, out, error.count("\n")) == (2, "", 1)
        assert cause in error
        assert read_files(directory) == original

    return assert_rejected
