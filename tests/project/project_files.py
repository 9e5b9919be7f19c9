"""Separate the project's files from a reader's work in the same checkout.

A reader adds notebooks, and edits and runs the chapters. `make test` ignores added files. It runs an edited chapter,
but checks its style and stored outputs only once the edit is staged with `git add`. The Makefile runs this script.
"""

import argparse
import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE_DIRECTORIES = ["annotated_transformer", "benchmarks", "docker", "teaching", "tests", "website"]
# The project's naming conventions. Jupyter's own names, such as Untitled.ipynb and x-Copy1.ipynb, do not match.
CONVENTIONAL_PATH = re.compile(
    r"(?!.*/untitled\d*\.)(nbs/(index|\d\d_[a-z0-9_]+|[a-z_]+/[a-z0-9_]+)\.ipynb|[A-Z]+\.md|docs/[a-z0-9_]+\.md|setup\.py"
    rf"|({'|'.join(SOURCE_DIRECTORIES)})(/\w+)+\.py)"
)


def list_git_paths(root, *arguments):
    """Return the paths that `git ls-files` lists with `arguments`, or None if git cannot read `root`."""
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            output = subprocess.check_output(["git", "ls-files", "-z", *arguments], cwd=root, encoding="utf-8")
            return {root / name for name in output.split("\0") if name}
    return None


def find_project_files(root, suffix):
    """Return the files with `suffix` that git tracks or that are named by convention."""
    tracked_paths = list_git_paths(root)
    patterns = [f"*{suffix}", *(f"{directory}/**/*{suffix}" for directory in ["docs", "nbs", *SOURCE_DIRECTORIES])]
    candidates = (path for pattern in patterns for path in root.glob(pattern))
    paths = {path for path in candidates if CONVENTIONAL_PATH.fullmatch(path.relative_to(root).as_posix())}
    if suffix == ".ipynb" and tracked_paths is not None:  # an untracked notebook counts only if it exports a module
        paths = {path for path in paths if b"#| default_exp" in path.read_bytes()}
    return sorted(paths | {path for path in tracked_paths or () if path.suffix == suffix and path.exists()})


def is_clean_notebook(path):
    """Whether the notebook has no execution count and no kernel's metadata, as after `nbdev-clean`."""
    notebook = json.loads(path.read_bytes())
    has_execution_count = any(cell.get("execution_count") for cell in notebook["cells"])
    return not has_execution_count and "language_info" not in notebook["metadata"]


def find_unedited_notebooks(root):
    """Return the project's notebooks that match git's index or, without git, that have not been run in Jupyter."""
    notebooks, modified_paths = find_project_files(root, ".ipynb"), list_git_paths(root, "--modified")
    if modified_paths is None:
        return list(filter(is_clean_notebook, notebooks))
    return [path for path in notebooks if path not in modified_paths]


def find_lint_paths(root):
    return [*find_project_files(root, ".py"), *find_project_files(root, ".md"), *find_unedited_notebooks(root)]


def build_notebook_pattern(root):
    """Return the regular expression for `nbdev_test --path-re` that matches the project's notebooks."""
    names = (re.escape(str(path.relative_to(root))) for path in find_project_files(root, ".ipynb"))
    return f"({'|'.join(names)})$"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", choices=["lint-paths", "notebook-pattern"])
    if parser.parse_args().output == "lint-paths":
        print(*(path.relative_to(ROOT) for path in find_lint_paths(ROOT)))
    else:
        print(build_notebook_pattern(ROOT))
