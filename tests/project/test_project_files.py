"""`make test` tolerates a reader's work, and still checks everything that is committed or staged."""

import json
import re
import shutil
import subprocess

import pytest
from project_files import build_notebook_pattern, find_lint_paths, find_project_files

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
CHAPTER = "nbs/01_attention.ipynb"
PROJECT_NAMES = {CHAPTER, "nbs/index.ipynb", "nbs/data/toy.ipynb", "README.md", "tests/test_a.py"}
READER_NAMES = """
    Untitled.ipynb nbs/Untitled.ipynb nbs/data/Untitled1.ipynb nbs/01_attention-Copy1.ipynb nbs/scratch.ipynb
    nbs/.ipynb_checkpoints/index-checkpoint.ipynb docs/Untitled.ipynb docs/untitled.md notes.md my_model.py nbs/model.py
""".split()  # noqa: SIM905


def write_notebook(path, source="#| default_exp a", execution_count=None):
    cell = {"cell_type": "code", "source": source, "execution_count": execution_count}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"cells": [cell], "metadata": {}}))


def run_git(root, *arguments):
    subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True)


def get_lint_names(root):
    return {path.relative_to(root).as_posix() for path in find_lint_paths(root)}


@pytest.fixture(params=["clone", "archive"])
def root(request, tmp_path):
    for name in PROJECT_NAMES:
        write_notebook(tmp_path / name)
    if request.param == "clone":
        run_git(tmp_path, "init")
        run_git(tmp_path, "add", ".")
    for name in READER_NAMES:
        write_notebook(tmp_path / name)
    return tmp_path


only_in_clone = pytest.mark.parametrize("root", ["clone"], indirect=True)


def test_only_project_files_are_linted(root):
    assert get_lint_names(root) == PROJECT_NAMES


def test_edited_chapter_is_not_linted(root):
    write_notebook(root / CHAPTER, "x=1", execution_count=1)
    assert get_lint_names(root) == PROJECT_NAMES - {CHAPTER}


def test_edited_chapter_is_run_and_added_notebooks_are_not(root):
    write_notebook(root / CHAPTER, "x=1", execution_count=1)
    paths = [path for path in root.rglob("*.ipynb") if re.search(build_notebook_pattern(root), str(path))]
    assert set(paths) == {root / name for name in PROJECT_NAMES if name.endswith(".ipynb")}


@only_in_clone
@pytest.mark.parametrize("name", [CHAPTER, "nbs/Untitled.ipynb", "my_model.py"])
def test_staged_file_is_linted(root, name):
    write_notebook(root / name, "x=1", execution_count=1)
    run_git(root, "add", name)
    assert name in get_lint_names(root)


@only_in_clone
@pytest.mark.parametrize(("source", "expected_included"), [("#| default_exp b", True), ("x = 1", False)])
def test_untracked_chapter_counts_only_if_it_exports_a_module(root, source, expected_included):
    write_notebook(path := root / "nbs/02_new.ipynb", source)
    assert (path in find_project_files(root, ".ipynb")) is expected_included
