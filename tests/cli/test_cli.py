"""The command line: results on stdout, diagnostics on stderr, and one line for each error or warning."""

import json
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import pytest
from tiny import PAIRS, build_train_arguments, read_run_config, skip_learning_curves, write_tsv  # noqa: F401

from annotated_transformer import Translator, cli
from annotated_transformer.data.toy import toy_pairs

PROGRAM = [sys.executable, "-m", "annotated_transformer"]
SENTENCES = ["The black cat does not see the small mice.", "", "The apple is not small."]
KEPT_PAIRS = [*PAIRS[:4], ('"Stop, he said', '"Arrête, dit-il'), ("None", "007"), PAIRS[0]]
TIMEOUT_SECONDS = 120


def join_lines(lines):
    return "".join(f"{line}\n" for line in lines)


@pytest.fixture(scope="module")
def expected_translations(toy_run):
    translations = Translator.load(toy_run).translate(SENTENCES)
    assert [bool(translation) for translation in translations] == [True, False, True]
    return translations


@pytest.fixture(scope="module")
def help_process():
    arguments = [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"]
    return subprocess.run(arguments, capture_output=True, text=True, check=True)


@pytest.mark.parametrize("name", ["train", "translate", "evaluate", "attention", "corpus", "export", "experiments"])
def test_help_lists_command(help_process, name):
    assert f"\n    {name}" in help_process.stdout


def test_help_does_not_import_torch(help_process):
    assert "argparse" in help_process.stderr
    assert "torch" not in help_process.stderr


def test_train_forwards_options_to_settings(tmp_path, run_cli):
    options = ["pre_norm=true", "steps=2", "--set", "dropout=.2", "--seed", 7, "--src", "fr", "--tgt", "en"]
    run_cli(*build_train_arguments(tmp_path / "run", write_tsv(tmp_path / "pairs.tsv"), *options))
    expected_settings = {"pre_norm": True, "dropout": 0.2, "seed": 7, "src": "fr", "tgt": "en"}
    assert expected_settings.items() <= read_run_config(tmp_path / "run")["settings"].items()


def test_train_writes_progress_to_stderr_only(tmp_path, run_cli):
    status, stdout, stderr = run_cli(
        *build_train_arguments(tmp_path / "run", write_tsv(tmp_path / "pairs.tsv"), "steps=2")
    )
    assert (status, stdout) == (0, "")
    assert "BLEU" in stderr
    assert "Finished after 2 steps" in stderr


def test_translate_prints_one_line_per_argument(toy_run, run_cli, expected_translations):
    assert run_cli("translate", *SENTENCES, "--model", toy_run) == (0, join_lines(expected_translations), "")


@pytest.mark.parametrize(
    ("encoding", "newline", "end"), [("utf-8", "\n", "\n"), ("utf-8-sig", "\r\n", ""), ("utf-16", "\r\n", "\r\n")]
)
def test_translate_prints_one_line_per_stdin_line(toy_run, run_cli, expected_translations, encoding, newline, end):
    stdin = (newline.join(SENTENCES) + end).encode(encoding)
    assert run_cli("translate", "--model", toy_run, stdin=stdin) == (0, join_lines(expected_translations), "")


def test_translate_prints_nothing_for_empty_stdin(toy_run, run_cli):
    assert run_cli("translate", "--model", toy_run) == (0, "", "")


@pytest.fixture
def translate_process(toy_run):
    arguments = [*PROGRAM, "translate", "--model", toy_run]
    with subprocess.Popen(arguments, stdin=PIPE, stdout=PIPE, stderr=PIPE, encoding="utf-8") as process:
        yield process
        process.kill()


def test_translate_responds_before_stdin_closes(translate_process, expected_translations):
    with ThreadPoolExecutor(1) as reader:
        try:
            for line, expected_line in [("", ""), *zip(SENTENCES, expected_translations)]:
                print(line, file=translate_process.stdin, flush=True)
                assert reader.submit(translate_process.stdout.readline).result(TIMEOUT_SECONDS) == expected_line + "\n"
        finally:
            translate_process.kill()  # unblocks `reader` after a timeout


def test_translate_exits_cleanly_on_broken_pipe(translate_process):
    translate_process.stdout.close()
    print(SENTENCES[0], file=translate_process.stdin, flush=True)
    assert translate_process.wait(TIMEOUT_SECONDS) == 0
    assert translate_process.stderr.read() == ""


@pytest.mark.parametrize(
    ("arguments", "stdin", "expected_message"),
    [
        (["translate", "--beam", "0", "Hi."], b"", "beam_size must be"),
        (["translate", "--device", "gpu", "Hi."], b"", "'gpu' is not available"),
        (["translate", "--model", "no/such/model", "Hi."], b"", "there is no such directory"),
        (["translate", "--model", ".", "Hi."], b"", "it has no config.json"),
        (["translate"], b"caf\xe9.\nHi.\n", "line 1 of the input is not UTF-8"),
        (["translate"], b"cat " * 400, "over the limit of 350 tokens"),
        (["evaluate", "--data", "missing.tsv"], b"", "missing.tsv: no such file"),
        (["evaluate"], b"", "required: --data"),
        (["trian"], b"", "invalid choice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_prints_one_error(toy_run, run_cli, tmp_path, monkeypatch, arguments, stdin, expected_message):
    monkeypatch.chdir(tmp_path)
    status, stdout, stderr = run_cli(arguments[0], "--model", toy_run, *arguments[1:], stdin=stdin)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert expected_message in stderr
    assert not list(tmp_path.iterdir())


def test_warning_prints_one_line_without_source_location(run_cli, monkeypatch):
    monkeypatch.setattr(cli, "run_translate", lambda args: warnings.warn("first line\nsecond line", stacklevel=1))
    assert run_cli("translate") == (0, "", "warning: first line second line\n")


def test_main_restores_showwarning(toy_run, run_cli):
    expected_handler = warnings.showwarning
    run_cli("translate", "--model", toy_run)
    assert warnings.showwarning is expected_handler


@pytest.fixture(scope="module")
def corpus_directory(toy_run, tmp_path_factory):
    """A corpus whose 12 test references are the translations of `toy_run`."""
    directory = tmp_path_factory.mktemp("corpus")
    sources = [source for source, _ in toy_pairs("test")[:12]]
    write_tsv(directory / "train.tsv")
    write_tsv(directory / "test.tsv", zip(sources, Translator.load(toy_run).translate(sources)))
    return directory


def test_evaluate_prints_test_split_scores_as_json(toy_run, run_cli, corpus_directory):
    status, stdout, _ = run_cli("evaluate", "--data", corpus_directory, "--model", toy_run, "--json")
    scores = json.loads(stdout)
    assert status == 0
    assert [scores[key] for key in ("bleu", "chrf", "sentences")] == pytest.approx([100, 100, 12])
    assert "tok:13a" in scores["signature"]


def test_evaluate_prints_scores_to_stdout_and_summary_to_stderr(toy_run, run_cli, corpus_directory):
    _, stdout, stderr = run_cli("evaluate", "--data", corpus_directory, "--model", toy_run)
    assert stdout.startswith("BLEU 100.0  chrF 100.0")
    assert "12 pairs read" in stderr


@pytest.fixture
def corpus_path(tmp_path):
    """`KEPT_PAIRS`, plus one pair with an empty side and one over `max_tokens`."""
    return write_tsv(tmp_path / "pairs.tsv", [*KEPT_PAIRS[:2], ("one", ""), ("one " * 400, "un"), *KEPT_PAIRS[2:]])


def test_corpus_reports_dropped_pairs(run_cli, corpus_path):
    status, stdout, _ = run_cli("corpus", corpus_path)
    assert status == 0
    assert "9 pairs read, 7 kept; dropped 1 with an empty side and 1 over the limit" in stdout


def test_corpus_dump_prints_kept_pairs_in_order_and_unquoted(run_cli, corpus_path):
    _, expected_report, _ = run_cli("corpus", corpus_path)
    assert run_cli("corpus", corpus_path, "--dump") == (0, join_lines(map("\t".join, KEPT_PAIRS)), expected_report)


def test_corpus_dump_follows_language_direction(run_cli, corpus_path):
    _, stdout, _ = run_cli("corpus", corpus_path, "--dump", "--src", "fr", "--tgt", "en")
    assert stdout == join_lines(f"{target}\t{source}" for source, target in KEPT_PAIRS)
