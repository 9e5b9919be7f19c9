"""The generated assignments hold no solutions, and nbgrader tells a right submission from a wrong one."""

import re
import subprocess
import sys

import pytest

nbformat = pytest.importorskip("nbformat")
nbgrader_api = pytest.importorskip("nbgrader.api")

from teaching import assignments  # noqa: E402
from teaching.chapters import ROOT, find_chapter  # noqa: E402

NOTEBOOK_NAME = "04_masks.ipynb"
ANSWERS = {
    "right": {
        "my_causal_mask": "def my_causal_mask(length):\n    return torch.ones(length, length).tril().bool()",
        "my_padding_mask": "def my_padding_mask(ids):\n    return ids.ne(0)[:, None, None]",
    },
    "wrong": {
        "my_causal_mask": "def my_causal_mask(length):\n    return torch.ones(length, length).triu().bool()",
        "my_padding_mask": "def my_padding_mask(ids):\n    return ids.eq(0)[:, None, None]",
    },
}


def run_module(directory, *arguments):
    return subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=directory, capture_output=True, text=True)


def read_chapter(number):
    return nbformat.read(find_chapter(number), 4)


@pytest.fixture(scope="module")
def course_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("course") / "assignments"
    assignments.write_assignments(directory, ["week1"])
    return directory


@pytest.mark.parametrize("number", [number for week in assignments.CHAPTERS_BY_WEEK.values() for number in week])
def test_every_checked_exercise_of_a_chapter_gets_a_test_cell(number):
    cells = read_chapter(number).cells
    expected_count = sum(bool(re.search(r"Solution</summary>", cell.source)) for cell in cells)
    test_cells = [cell for cell in assignments.iterate_exercise_cells(cells) if cell.metadata.nbgrader.grade]
    assert len(test_cells) == expected_count > 0


@pytest.mark.parametrize("directory_name", ["source", "release"])
def test_assignments_hold_no_hint_or_solution(course_directory, directory_name):
    paths = list((course_directory / directory_name).glob("*/*.ipynb"))
    assert len(paths) == len(assignments.CHAPTERS_BY_WEEK["week1"])
    assert [path.name for path in paths if "<details>" in path.read_text(encoding="utf-8")] == []


def test_autograder_gives_full_marks_to_right_answers_and_none_to_wrong_ones(course_directory):
    for student, answers in ANSWERS.items():
        notebook = nbformat.read(course_directory / "release" / "week1" / NOTEBOOK_NAME, 4)
        cells_by_id = {cell.metadata.get("nbgrader", {}).get("grade_id"): cell for cell in notebook.cells}
        for name, source in answers.items():
            cells_by_id[f"{name}_answer"].source = source
            cells_by_id[f"{name}_test"].source = "pass"  # nbgrader must restore the test
        (submission_directory := course_directory / "submitted" / student / "week1").mkdir(parents=True)
        nbformat.write(notebook, submission_directory / NOTEBOOK_NAME)
    process = run_module(course_directory, "nbgrader", "autograde", "week1")
    assert process.returncode == 0, process.stderr
    with nbgrader_api.Gradebook(f"sqlite:///{course_directory / 'gradebook.db'}") as gradebook:
        scores = {name: gradebook.find_submission_notebook("04_masks", "week1", name).score for name in ANSWERS}
    assert scores == {"right": 3, "wrong": 0}


def test_existing_directory_is_refused(course_directory):
    process = run_module(ROOT, "teaching.assignments", "--out", course_directory)
    assert process.returncode == 2
    assert "may hold submissions" in process.stderr
