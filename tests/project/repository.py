"""Helpers that read the repository's own files, shared by the tests in this directory."""

import argparse
import importlib
import json
import re
import shutil
import sys
from configparser import ConfigParser
from contextlib import suppress
from unittest.mock import patch

from project_files import ROOT, find_project_files, find_unedited_notebooks

PACKAGE_NAME = "annotated_transformer"
MARKDOWN_PAGES = [path for path in find_project_files(ROOT, ".md") if path.parent in (ROOT, ROOT / "docs")]
NOTEBOOKS = [path for path in find_project_files(ROOT, ".ipynb") if path.is_relative_to(ROOT / "nbs")]
UNEDITED_NOTEBOOKS = [path for path in find_unedited_notebooks(ROOT) if path in NOTEBOOKS]  # no reader's code or output


def read_text(relative_path):
    return (ROOT / relative_path).read_text(encoding="utf-8")


def read_settings():
    parser = ConfigParser()
    parser.read_string(read_text("settings.ini"))
    return parser["DEFAULT"]


def read_make_targets():
    return set(re.findall(r"^([\w./-]+):", read_text("Makefile"), re.MULTILINE))


def read_cells(notebook_path, cell_type):
    return [cell for cell in json.loads(notebook_path.read_bytes())["cells"] if cell["cell_type"] == cell_type]


def read_cell_sources(notebook_path, cell_type="code"):
    return ["".join(cell["source"]) for cell in read_cells(notebook_path, cell_type)]


def parse_benchmark_arguments(arguments):
    """Run `python -m benchmarks` until it has parsed the job name and the job's options, without running the job."""
    parse_args, namespaces = argparse.ArgumentParser.parse_args, []

    def interrupt_after_second_parse(parser, args):
        namespaces.append(parse_args(parser, args))
        if len(namespaces) == 2:
            raise InterruptedError
        return namespaces[-1]

    with (
        patch.object(sys, "path", [str(ROOT), *sys.path]),
        patch.object(sys, "argv", ["benchmarks", *arguments]),
        patch.object(argparse.ArgumentParser, "parse_args", interrupt_after_second_parse),
        suppress(InterruptedError, ModuleNotFoundError),  # a job's module imports the optional `bench` extra
    ):
        importlib.import_module("benchmarks.__main__").main()
    return namespaces


def copy_files(paths, directory):
    """Copy `paths` from the repository to the same relative paths in `directory`."""
    for path in paths:
        (destination := directory / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, destination)
