"""The GPU check runs a notebook's cells without Jupyter, and reports a failure with its cell."""

import json

from benchmarks.gpu_check import check_chapters, format_report


def write_notebook(path, *sources):
    cells = [{"cell_type": "code", "id": f"cell{index}", "source": [source]} for index, source in enumerate(sources)]
    path.write_text(json.dumps({"cells": cells}))
    return path


def test_cells_share_a_namespace_and_slow_cells_are_skipped(tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", "x = 6", "#| slow\nx = 0", "open('result', 'w').write(str(7 * x))")
    assert check_chapters([path])[0].passed
    assert (tmp_path / "result").read_text() == "42"


def test_report_names_the_failing_cell(tmp_path):
    report = format_report(check_chapters([write_notebook(tmp_path / "a.ipynb", "x = 0", "1 / x")]), "cpu")
    assert "| a.ipynb | FAILED |" in report
    assert "a.ipynb, cell cell1" in report
