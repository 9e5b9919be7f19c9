"""The commands and the Python code in the README and the manual run as written.

Every fenced block of every page is checked. This package's commands and the Python blocks run in order, in one
directory, with tiny models and a few pairs in place of each corpus. Other programs' commands are checked statically.
For the experiments, and for a block that follows `<!-- slow -->`, commands are only parsed and only imports run.
"""

import ast
import re
import shlex
import shutil
from itertools import groupby, takewhile
from pathlib import Path
from textwrap import dedent

import pytest
from repository import MARKDOWN_PAGES, ROOT, parse_benchmark_arguments, read_make_targets, read_settings
from tiny import MACHINE, PAIRS, SHAPE, skip_learning_curves, train_tiny  # noqa: F401

from annotated_transformer import UserError
from annotated_transformer.cli import build_parser, parse_overrides
from annotated_transformer.support import sources
from annotated_transformer.training import run_setup
from annotated_transformer.training.presets import BUDGETS
from annotated_transformer.training.run_config import create_run_config
from annotated_transformer.training.run_setup import open_run

PAGES_WITH_CODE = [page for page in MARKDOWN_PAGES if b"```" in page.read_bytes()]
BLOCK_PATTERN = re.compile(r"^ *(<!-- slow -->\s*)?```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
EXPERIMENT_PATTERN = re.compile(r"\b(experiments|run_grid)\b")
MAGIC_PATTERN = re.compile(r"^[%!](.*)", re.MULTILINE)  # IPython's syntax for a shell command
SHELL_LANGUAGES = ("", "sh", "bash", "bat", "powershell")
TABLE_TEXT = "".join(f"{source}\t{target}\n" for source, target in [("source", "target"), *PAIRS])


def split_commands(block):
    """Yield the argv of each command in a shell block. A redirection stays at the end of its argv."""
    for line in block.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        groups = groupby(lexer, {"&&", "|", ";"}.__contains__)
        yield from (list(tokens) for is_separator, tokens in groups if not is_separator)


def extract_cli_arguments(argv):
    """Return what `argv` passes to our CLI, directly or through `python -m`, `torchrun` or `docker run`, or None."""
    for index, token in enumerate(argv):
        is_script = token.endswith("annotated-transformer") and (index == 0 or argv[:2] == ["docker", "run"])
        if is_script or argv[index - 1 : index + 1] == ["-m", "annotated_transformer"]:
            return list(takewhile(lambda argument: argument not in ("<", ">"), argv[index + 1 :]))
    return None


def check_external_command(argv):
    """Check that the make targets, benchmark options, extras and repository files in `argv` exist."""
    if argv[0] == "make":
        assert {token for token in argv[1:] if not re.search("^-|=", token)} <= read_make_targets(), argv
    if argv[1:3] == ["-m", "benchmarks"]:
        parse_benchmark_arguments(argv[3:])
    for extras in re.findall(r"\[([\w,]+)\]", " ".join(argv)) if "install" in argv else []:
        assert all(f"{extra}_requirements" in read_settings() for extra in extras.split(",")), argv
    assert all((ROOT / token).exists() for token in argv if re.fullmatch(r"(tests|nbs)/[\w./]+", token)), argv


def open_tiny_run(request, overrides, output_directory, resume, *arguments):
    """Validate the page's `overrides`, and then open a two-step run of a tiny model in place of the requested one."""
    if request["preset"] == "text":
        shutil.rmtree(output_directory, ignore_errors=True)
        return open_run(request, {"steps": 2, "workers": 1}, output_directory, resume, *arguments)
    create_run_config({"preset": request["preset"] or ("small" if request["data"] else "toy")}, overrides)
    if output_directory and not resume:
        shutil.rmtree(output_directory, ignore_errors=True)  # a page may show one run as a command and in Python
    tiny_overrides = {name: value for name, value in overrides.items() if name not in BUDGETS}
    tiny_overrides |= ({} if request["init"] else SHAPE) | MACHINE | {"steps": 2, "compile": False}
    return open_run(request, tiny_overrides, output_directory, resume, *arguments)


class PageRunner:
    """Runs a page's blocks in the working directory, creating the tables and models that the page assumes."""

    def __init__(self, run_cli, model_directory):
        self.run_cli = run_cli
        self.model_directory = model_directory
        self.namespace = {}

    def run_page(self, text):
        Path("$DATA").mkdir()
        split_paths = [f"$DATA/{split}.tsv" for split in ("train", "valid", "test")]
        for path in [*split_paths, *re.findall(r"\b\w+\.[tc]sv\b", text)]:
            Path(path).write_text(TABLE_TEXT, encoding="utf-8")
        Path("novel.txt").write_text(TABLE_TEXT, encoding="utf-8")
        for is_slow, language, block in BLOCK_PATTERN.findall(text):
            if language == "python":
                self.run_python_block(dedent(block), is_slow or EXPERIMENT_PATTERN.search(block))
            elif language in SHELL_LANGUAGES:
                self.run_shell_block(block, is_slow)

    def run_python_block(self, block, is_slow):
        self.run_shell_block("\n".join(MAGIC_PATTERN.findall(block)), is_slow)
        tree = ast.parse(MAGIC_PATTERN.sub("", block))
        tree.body = [node for node in tree.body if not is_slow or isinstance(node, ast.Import | ast.ImportFrom)]
        exec(compile(tree, "<page>", "exec"), self.namespace)

    def run_shell_block(self, block, is_slow):
        for argv in split_commands(block):
            if (arguments := extract_cli_arguments(argv)) is None:
                check_external_command(argv)
            else:
                self.run_cli_command(arguments, is_slow)

    def run_cli_command(self, arguments, is_slow):
        args = build_parser().parse_args(arguments)
        if "set" in args:
            parse_overrides(args)
        if is_slow or EXPERIMENT_PATTERN.match(arguments[0]):
            return
        for directory in filter(None, map(vars(args).get, ("model", "init"))):
            if not Path(directory).exists():
                shutil.copytree(self.model_directory, directory)
        if "format" in args:
            pytest.importorskip(args.format)
        status, _, stderr = self.run_cli(*arguments, stdin=b"one two.\n")
        assert status == 0, f"{shlex.join(arguments)}\n{stderr}"


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    train_tiny(directory / "run", steps=2).save(directory / "model")
    return directory / "model"


@pytest.fixture
def page_runner(tmp_path, monkeypatch, run_cli, model_directory):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run_setup, "open_run", open_tiny_run)
    monkeypatch.setattr(sources, "toy_pairs", lambda split: PAIRS)
    monkeypatch.setattr(sources, "load_hub_splits", lambda *_: {"train": PAIRS})
    monkeypatch.setattr(sources, "download_multi30k", lambda split, *_: Path("$DATA", f"{split}.tsv"))
    return PageRunner(run_cli, model_directory)


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
def test_block_pattern_matches_every_fenced_block(page):
    text = page.read_text(encoding="utf-8")
    assert 2 * len(BLOCK_PATTERN.findall(text)) == len(re.findall(r"^ *```", text, re.MULTILINE))


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
def test_page_examples_run(page_runner, page):
    page_runner.run_page(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "block",
    [
        "```sh\nannotated-transformer translate --bean 2\n```",
        "```sh\nannotated-transformer attention 'I am cold.' --out map.gif\n```",
        "```sh\ndocker run --rm transformer annotated-transformer translator\n```",
        "```sh\ntorchrun -m annotated_transformer train \\\n  --set dropout=2\n```",
        "<!-- slow -->\n```sh\nannotated-transformer train --set drop=0.1\n```",
        "```sh\nmake demo && make tests\n```",
        "```sh\npip install '.[labs]'\n```",
        "```sh\npython -m benchmarks report --dogs here\n```",
        "```python\nfrom annotated_transformer import train\ntrain(minute=5)\n```",
        "<!-- slow -->\n```python\nfrom annotated_transformer import trains\n```",
    ],
)
def test_invalid_example_fails(page_runner, block):
    with pytest.raises((AssertionError, UserError, ImportError, SystemExit)):
        page_runner.run_page(block)
