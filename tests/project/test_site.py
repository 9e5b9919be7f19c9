"""The Quarto project that `make docs` stages, and its checks of the rendered site. These tests do not need Quarto."""

import json
import shutil
import subprocess
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import pytest
from repository import MARKDOWN_PAGES, NOTEBOOKS, ROOT, copy_files

pytest.importorskip("nbdev")

website = SimpleNamespace(**run_path(str(ROOT / "website/build.py")))


def write_files(directory, text_by_name):
    for name, text in text_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def build_notebook(markdown, *sources, outputs=()):
    cells = [{"cell_type": "markdown", "metadata": {}, "source": markdown}]
    cells += [{"cell_type": "code", "metadata": {}, "source": source, "outputs": list(outputs)} for source in sources]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


def collect_hrefs(entry):
    if isinstance(entry, str):
        return [] if entry == "---" else [entry]
    if "href" in entry:
        return [entry["href"]]
    return [href for child in entry.get("contents", []) for href in collect_hrefs(child)]


@pytest.fixture
def course_directory(tmp_path):
    html_output = {"output_type": "display_data", "metadata": {}, "data": {"text/html": "<iframe></iframe>"}}
    cells = ["#| default_exp model.a", "#| export\nimport missing", "#| exports\nraise SystemExit", "#| hide\nsecret"]
    files = {
        "README.md": "# Name\n\n[licence](LICENSE)\n\n| [Z](docs/z.md) | listed |",
        "LICENSE": "free",
        "docs/a.md": "# Not listed",
        "docs/z.md": '# Listed\n\n<a id="plot"></a>\n\n## Plot\n\n![plot](plot.png)',
        "docs/plot.png": "pixels",
        "docs/unlinked.json": "{}",
        "nbs/index.ipynb": build_notebook("# Tour\n\n### First\n\n[A](01_a.ipynb)\n\n### Second\n\n[B](02_b.ipynb)"),
        "nbs/01_a.ipynb": build_notebook("# A\n\n> About A.", *cells),
        "nbs/02_b.ipynb": build_notebook("# B", "view", outputs=[html_output]),
        "nbs/03_new.ipynb": build_notebook("# New"),
        "nbs/.ipynb_checkpoints/01_a-checkpoint.ipynb": build_notebook("# A"),
        "nbs/Untitled.ipynb": build_notebook(""),
        "nbs/01_a-Copy1.ipynb": build_notebook("# A"),
        "nbs/corpus/tables.ipynb": build_notebook("# Tables"),
        "nbs/runtime/files.ipynb": build_notebook("# Files"),
        "nbs/runtime/threads.ipynb": build_notebook("# Threads"),
    }
    write_files(tmp_path / "course", files)
    return tmp_path / "course"


@pytest.fixture
def project_directory(course_directory, tmp_path):
    website.stage_project(course_directory, tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture(scope="module")
def sidebar(tmp_path_factory):
    copy_files([*MARKDOWN_PAGES, *NOTEBOOKS], directory := tmp_path_factory.mktemp("course"))
    return website.build_sidebar(directory)


def test_sidebar_lists_every_page_once(sidebar):
    assert sorted(ROOT / href for href in collect_hrefs({"contents": sidebar})) == sorted([*MARKDOWN_PAGES, *NOTEBOOKS])


def test_sidebar_marks_core_path(sidebar):
    start, end = (sidebar.index({"text": label}) for label in ("The core path", "Optional reading"))
    chapter_numbers = [int(Path(href).name[:2]) for href in collect_hrefs({"contents": sidebar[start:end]})]
    assert chapter_numbers == [*range(1, 17), 19, 20, 27]


def test_sidebar_includes_pages_missing_from_tour_and_readme(course_directory):
    _, *chapter_sections, _, reference = website.build_sidebar(course_directory)
    assert {entry["section"]: collect_hrefs(entry) for entry in [*chapter_sections, reference["contents"][0]]} == {
        "First": ["nbs/01_a.ipynb"],
        "Second": ["nbs/02_b.ipynb", "nbs/03_new.ipynb"],
        "Manual": ["README.md", "docs/z.md", "docs/a.md"],
    }


def test_sidebar_groups_support_notebooks_by_package(course_directory):
    support_section = website.build_sidebar(course_directory)[-1]["contents"][-1]
    assert support_section["contents"] == [
        {"section": "corpus", "contents": ["nbs/corpus/tables.ipynb"]},
        {"section": "runtime", "contents": ["nbs/runtime/files.ipynb", "nbs/runtime/threads.ipynb"]},
    ]


def test_staging_does_not_modify_sources(course_directory, tmp_path):
    expected_files = read_files(course_directory)
    website.stage_project(course_directory, tmp_path / "project")
    assert read_files(course_directory) == expected_files


@pytest.mark.parametrize("expected_line", ["title: A", "description: About A."])
def test_staging_converts_notebook_heading_to_front_matter(project_directory, expected_line):
    assert expected_line in website.read_nb(project_directory / "nbs/01_a.ipynb").cells[0].source


def test_staging_shows_exported_cells_without_running_them(project_directory):
    _, imports_cell, definition_cell = website.read_nb(project_directory / "nbs/01_a.ipynb").cells
    assert imports_cell.source.startswith("#| code-fold: true")
    assert imports_cell.source.endswith("\nimport missing")
    assert definition_cell.source.startswith('#| filename: "#| exports to model/a.py"')
    assert definition_cell.source.endswith("\nraise SystemExit")


def test_staging_converts_markdown_heading_to_front_matter(project_directory):
    assert (project_directory / "docs/a.md").read_text() == '---\ntitle: "Not listed"\n---'


def test_staging_removes_explicit_heading_anchors(project_directory):
    assert "<a id" not in (project_directory / "docs/z.md").read_text()


def test_staging_converts_image_description_to_alt_text(project_directory):
    assert '![](plot.png){fig-alt="plot"}' in (project_directory / "docs/z.md").read_text()


def test_staging_converts_html_output_to_raw_block(project_directory):
    (output,) = website.read_nb(project_directory / "nbs/02_b.ipynb").cells[-1].outputs
    assert "{=html}\n<iframe></iframe>\n" in "".join(output["data"]["text/markdown"])


def test_only_linked_files_are_copied(course_directory, tmp_path):
    website.copy_linked_files(course_directory, tmp_path / "site")
    assert website.find_files(tmp_path / "site", "*", "*/*") == [Path("LICENSE"), Path("docs"), Path("docs/plot.png")]


@pytest.mark.parametrize(
    ("html", "expected_error"),
    [
        ('<a href="../docs/b.html#caf%C3%A9"><a href="#me" id="me"><a href="#"><a href="https://example.org">', None),
        ('<a href="b.ipynb">', "broken link b.ipynb"),
        ('<a href="../../outside.html">', "broken link ../../outside.html"),
        ('<img src="plot.png" alt="A plot">', "broken link plot.png"),
        ('<img src="a.html" alt="">', "image a.html has no alt text"),
        ('<a href="../docs/b.html#tea">', "broken anchor ../docs/b.html#tea"),
        ('<a href="#café">', "broken anchor #café"),
        ('<script src="https://example.org/a.js"></script>', "loads https://example.org/a.js from another host"),
        (r'<span class="math inline">$\oops$</span>', "an equation could not be typeset"),
    ],
)
def test_site_error_names_page_and_cause(tmp_path, html, expected_error):
    write_files(tmp_path, {"site/nbs/a.html": html, "site/docs/b.html": '<h2 id="café">', "outside.html": ""})
    assert website.find_site_errors(tmp_path / "site") == ([f"nbs/a.html: {expected_error}"] if expected_error else [])


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_docs_without_quarto_fails_before_installing(tmp_path):
    command = [shutil.which("make"), "--file", ROOT / "Makefile", "docs"]
    result = subprocess.run(command, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode != 0
    assert "needs Quarto" in result.stderr
    assert not list(tmp_path.iterdir())
