"""The project requires one Python version everywhere, keeps to 3.12's syntax, and its lint rules take effect."""

import ast
import re
import subprocess
import sys
import tomllib

import pytest
from repository import NOTEBOOKS, PACKAGE_NAME, ROOT, UNEDITED_NOTEBOOKS, read_cell_sources, read_settings, read_text

PYTHON_VERSION = read_text(".python-version").strip()
TOOL_SETTINGS = tomllib.loads(read_text("pyproject.toml"))["tool"]
HOSTED_PYTHON_VERSION = (3, 12)
PORTABLE_DIRECTORIES = [PACKAGE_NAME, "benchmarks", "docker", "tests"]
PORTABLE_PATHS = [
    f"{PACKAGE_NAME}/model/a.py",
    "benchmarks/a.py",
    "nbs/a.py",
    "nbs/data/a.py",
    "tests/a.py",
    "setup.py",
]
THREAD_COUNT_CALL = "import torch\n\ntorch.set_num_threads(1)\n"
MOCK_IMPORT = "from unittest import mock\n\nmock.patch('a')\n"


def run_ruff(path, source, *arguments):
    """Return ruff's stdout for `source`, under the configuration that applies at `path`."""
    pytest.importorskip("ruff")
    command = [sys.executable, "-m", "ruff", *arguments, "--no-cache", "--stdin-filename", ROOT / path]
    return subprocess.run(command, input=source, cwd=ROOT, capture_output=True, encoding="utf-8").stdout


@pytest.mark.parametrize(
    "version",
    [
        pytest.param(read_settings()["min_python"], id="settings.ini"),
        pytest.param(TOOL_SETTINGS["mypy"]["python_version"], id="mypy"),
        pytest.param(TOOL_SETTINGS["ruff"]["target-version"].replace("py3", "3."), id="ruff"),
        pytest.param(re.search(r"BASE=python:([\d.]+)", read_text("Dockerfile"))[1], id="Dockerfile"),
    ],
)
def test_configured_version_matches_python_version_file(version):
    assert version == PYTHON_VERSION


@pytest.mark.parametrize("directory", PORTABLE_DIRECTORIES)
def test_modules_parse_on_hosted_python(directory):
    paths = list((ROOT / directory).rglob("*.py"))
    assert paths
    for path in paths:
        ast.parse(path.read_bytes(), path, feature_version=HOSTED_PYTHON_VERSION)


def test_notebooks_parse_on_hosted_python():
    assert NOTEBOOKS
    for path in UNEDITED_NOTEBOOKS:
        ast.parse("\n".join(read_cell_sources(path)), path, feature_version=HOSTED_PYTHON_VERSION)


@pytest.mark.parametrize("path", PORTABLE_PATHS)
def test_formatter_keeps_parentheses_around_exception_types(path):
    source = "try:\n    pass\nexcept (KeyError, OSError):\n    pass\n"
    assert run_ruff(path, source, "format") == source


@pytest.mark.parametrize("path", PORTABLE_PATHS)
def test_linter_rejects_bare_forward_reference(path):
    assert "F821" in run_ruff(path, "class Node:\n    parent: Node\n", "check", "--output-format=json")


@pytest.mark.parametrize(
    ("path", "source", "expected_rules"),
    [
        (f"{PACKAGE_NAME}/training/run.py", THREAD_COUNT_CALL, ["TID251"]),
        (f"{PACKAGE_NAME}/runtime/threads.py", THREAD_COUNT_CALL, []),
        (f"{PACKAGE_NAME}/training/run.py", MOCK_IMPORT, ["TID251"]),
        ("tests/test_a.py", MOCK_IMPORT, []),
        ("tests/test_a.py", "assert int and str\n", ["PT018"]),
    ],
)
def test_linter_enforces_project_rule(path, source, expected_rules):
    assert re.findall(r'"code": "(\w+)"', run_ruff(path, source, "check", "--output-format=json")) == expected_rules
