"""Write the core path's exercises, without solutions, as an nbgrader course with one assignment a week."""

import argparse
import ast
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from teaching.chapters import find_chapter

CHAPTERS_BY_WEEK = {"week1": [1, 2, 3, 4], "week2": [5, 6, 8, 9], "week3": [10, 11, 12, 13], "week4": [14, 16, 27]}
TASK_HEADING = re.compile(r"^(### (Write it|Find the bug)|## What the model must offer)", re.MULTILINE)
CHECK_CALL = re.compile(r"^check\((\w+).*\n?", re.MULTILINE)
POINTS = {"Find the bug": 1, "Write it": 2, None: 10}  # by heading; None is the capstone
NBGRADER_CONFIG = """c = get_config()  # noqa: F821
c.CourseDirectory.course_id = "annotated-transformer"
c.ClearSolutions.enabled = False  # the answer cells hold starter code, not solutions
c.Execute.timeout = 120
"""

type Cell = Any  # an nbformat node


def mark_cell(cell: Cell, grade_id: str, is_answer: bool = False, points: int = 0) -> Cell:
    """Add nbgrader's metadata to `cell`: an editable answer, a test worth `points`, or else a read-only cell."""
    roles = {"solution": is_answer, "locked": not is_answer, "grade": points > 0, "task": False}
    cell.metadata["nbgrader"] = {"schema_version": 3, "grade_id": grade_id} | roles
    cell.metadata["nbgrader"] |= {"points": points} if points else {}
    return cell


def remove_links(text: str) -> str:
    """Keep only the text of each relative link, since an assignment is handed out without the chapters."""
    return re.sub(r"\[([^\]]*)\]\((?!https?:)[^)]*\)", r"\1", text)


def build_setup_source(cells: list[Cell]) -> str:
    """The imports of a chapter's `cells`, an import of what the chapter exports, and its `load_answer` calls."""
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    statements = [node for source in sources for node in ast.parse(source).body]
    lines = [ast.unparse(node) for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
    if match := re.search(r"default_exp (\S+)", "\n".join(sources)):
        module = import_module(f"annotated_transformer.{match[1]}")
        lines.append(f"from {module.__name__} import {', '.join(module.__all__)}")
    lines += [ast.unparse(node) for node in statements if re.match(r"\w+ = load_answer\(", ast.unparse(node))]
    return "\n".join(dict.fromkeys(lines))


def iterate_exercise_cells(cells: list[Cell]) -> Iterator[Cell]:
    """For each exercise among `cells`: its task, its starter as the answer cell, and a test cell."""
    task_index, heading = 0, None
    for index, cell in enumerate(cells):
        if cell.cell_type == "markdown" and (match := TASK_HEADING.search(cell.source)):
            task_index, heading = index, match
        elif heading and "<summary>Solution</summary>" in cell.source:
            starter = "\n".join(cell.source for cell in cells[task_index:index] if cell.cell_type == "code")
            check_call = CHECK_CALL.search(starter)
            name, checker = (check_call[1], "check") if check_call else ("MyTransformer", "check_model")
            options = ", explain=False" if heading[2] == "Find the bug" else ""
            test = f"from annotated_transformer import {checker}\n\nassert {checker}({name}{options})"
            yield mark_cell(new_markdown_cell(remove_links(heading.string[heading.start() :])), f"{name}_task")
            yield mark_cell(new_code_cell(CHECK_CALL.sub("", starter).rstrip()), f"{name}_answer", is_answer=True)
            yield mark_cell(new_code_cell(test), f"{name}_test", points=POINTS[heading[2]])
            heading = None


def write_assignments(output_directory: Path, weeks: list[str]) -> None:
    """Write nbgrader's `source` directory for `weeks`, and let nbgrader make `release` and the gradebook from it."""
    output_directory.mkdir(parents=True)
    (output_directory / "nbgrader_config.py").write_text(NBGRADER_CONFIG, encoding="utf-8")
    for week in weeks:
        (week_directory := output_directory / "source" / week).mkdir(parents=True)
        for number in CHAPTERS_BY_WEEK[week]:
            path = find_chapter(number)
            chapter = nbformat.read(path, as_version=4)
            title = new_markdown_cell(chapter.cells[0].source.splitlines()[0])
            setup = mark_cell(new_code_cell(build_setup_source(chapter.cells)), "setup")
            cells = [title, setup, *iterate_exercise_cells(chapter.cells)]
            nbformat.write(new_notebook(cells=cells, metadata=chapter.metadata), week_directory / path.name)
    command = [sys.executable, "-m", "nbgrader", "generate_assignment", "--log-level=WARN"]
    search_path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])  # nbgrader runs `alembic`
    for week in weeks:
        subprocess.run([*command, week], cwd=output_directory, env=os.environ | {"PATH": search_path}, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m teaching.assignments", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("assignments"), help="a new directory (default: %(default)s)")
    parser.add_argument("--weeks", nargs="+", choices=CHAPTERS_BY_WEEK, default=list(CHAPTERS_BY_WEEK))
    args = parser.parse_args()
    if args.out.exists():
        parser.exit(2, f"error: {args.out} exists, and may hold submissions and grades; move it, or choose --out\n")
    write_assignments(args.out, args.weeks)
    print(f"The notebooks to hand out are in {args.out / 'release'}")


if __name__ == "__main__":
    main()
