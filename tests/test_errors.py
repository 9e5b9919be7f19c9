"""Messages name Python arguments to Python callers, and flags on the command line."""

import ast
import re
from pathlib import Path

import pytest

import annotated_transformer
from annotated_transformer.errors import format_arguments, format_setting, use_cli_syntax

PACKAGE_DIRECTORY = Path(annotated_transformer.__file__).parent


@pytest.mark.parametrize(
    ("format_text", "expected_python", "expected_cli"),
    [
        (lambda: format_arguments("src", "tgt"), "`src` and `tgt`", "--src and --tgt"),
        (lambda: format_arguments(resume=True, out=Path("a b")), "resume=True, out='a b'", "--resume --out 'a b'"),
        (lambda: format_arguments(beam_size=4), "beam_size=4", "--beam 4"),
        (lambda: format_arguments(columns=(1, 2)), "columns=(1, 2)", "--columns 1,2"),
        (lambda: format_setting("compile", False), "compile=False", "--set compile=false"),
    ],
)
def test_arguments_are_formatted_in_the_syntax_of_the_caller(format_text, expected_python, expected_cli):
    with use_cli_syntax():
        assert format_text() == expected_cli
    assert format_text() == expected_python


def find_hard_coded_flags(source):
    """Return the flags in the string literals of `source`, docstrings aside."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    return [flag for text in constants if isinstance(text, str) for flag in re.findall(r"(?<![\w-])--[a-z]+", text)]


def test_hard_coded_flag_is_detected_outside_docstrings():
    assert find_hard_coded_flags('"""Like `--out`."""\nraise UserError(f"{path}: add --resume")') == ["--resume"]


def test_no_message_outside_the_cli_hard_codes_a_flag():
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if path != PACKAGE_DIRECTORY / "cli.py"]
    flags_by_module = {path.name: flags for path in paths if (flags := find_hard_coded_flags(path.read_bytes()))}
    assert flags_by_module == {}
