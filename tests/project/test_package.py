"""The package equals the notebooks' export, and the reading order is the dependency order."""

import ast
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from repository import (
    MARKDOWN_PAGES,
    NOTEBOOKS,
    PACKAGE_NAME,
    ROOT,
    UNEDITED_NOTEBOOKS,
    copy_files,
    read_cell_sources,
    read_cells,
)

import annotated_transformer

CHAPTERS = [path for path in NOTEBOOKS if path.name[0].isdigit()]
NOTEBOOK_BY_MODULE = {
    f"{PACKAGE_NAME}.{match[1]}": path
    for path in NOTEBOOKS
    if (match := re.search(r"#\| default_exp (\S+)", "\n".join(read_cell_sources(path))))
}


def format_test_id(path):
    return path.relative_to(ROOT).as_posix()


def read_modules(package_directory):
    return {path.relative_to(package_directory): path.read_bytes() for path in package_directory.rglob("*.py")}


def find_imported_notebooks(source):
    """Return the notebooks whose modules `source` imports, in any form of import statement."""
    module_names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            module_names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module_names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            if node.module == PACKAGE_NAME:
                names = {alias.name for alias in node.names} & set(annotated_transformer.__all__)
                module_names |= {getattr(annotated_transformer, name).__module__ for name in names}
    return {NOTEBOOK_BY_MODULE[name] for name in module_names if name in NOTEBOOK_BY_MODULE}


@cache
def find_transitive_dependencies(notebook_path):
    """Return `notebook_path` and every notebook that its module imports, directly or indirectly."""
    exported_sources = [source for source in read_cell_sources(notebook_path) if re.match(r"#\| exports?\n", source)]
    return {notebook_path}.union(
        *map(find_transitive_dependencies, find_imported_notebooks("\n".join(exported_sources)))
    )


def test_export_reproduces_committed_modules(tmp_path):
    pytest.importorskip("nbdev")
    copy_files(NOTEBOOKS, tmp_path)
    (tmp_path / PACKAGE_NAME).mkdir()
    for name in ("pyproject.toml", "settings.ini", f"{PACKAGE_NAME}/__init__.py", f"{PACKAGE_NAME}/__main__.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=tmp_path, check=True)
    exported, committed = read_modules(tmp_path / PACKAGE_NAME), read_modules(ROOT / PACKAGE_NAME)
    mismatches = [str(name) for name in exported | committed if exported.get(name) != committed.get(name)]
    assert not mismatches, "run nbdev_export, and delete any module whose notebook no longer exists"


def test_chapters_are_numbered_consecutively():
    assert len(CHAPTERS) >= 20
    assert [int(path.name.split("_")[0]) for path in CHAPTERS] == list(range(1, len(CHAPTERS) + 1))


@pytest.mark.parametrize(
    "source",
    [
        f"import {PACKAGE_NAME}.model.attention",
        f"from {PACKAGE_NAME}.model import attention",
        f"from {PACKAGE_NAME}.model.attention import scaled_dot_product_attention",
        f"from {PACKAGE_NAME} import scaled_dot_product_attention",
    ],
)
def test_import_is_traced_to_its_notebook(source):
    assert find_imported_notebooks(source) == {ROOT / "nbs/01_attention.ipynb"}


@pytest.mark.parametrize("chapter", [path for path in CHAPTERS if path in UNEDITED_NOTEBOOKS], ids=format_test_id)
def test_chapter_does_not_depend_on_later_chapters(chapter):
    imported_notebooks = find_imported_notebooks("\n".join(read_cell_sources(chapter)))
    dependencies = set().union(*map(find_transitive_dependencies, imported_notebooks))
    assert [path.name for path in CHAPTERS if path in dependencies and path.name > chapter.name] == []


def test_support_notebook_path_mirrors_its_module():
    for module_name, path in NOTEBOOK_BY_MODULE.items():
        parts = module_name.split(".")[1:]
        assert path in CHAPTERS or path == ROOT / "nbs" / parts[0] / f"{parts[-1]}.ipynb"


@pytest.mark.parametrize("path", [*NOTEBOOKS, *MARKDOWN_PAGES], ids=format_test_id)
def test_relative_links_resolve(path):
    text = path.read_text(encoding="utf-8") if path.suffix == ".md" else "\n".join(read_cell_sources(path, "markdown"))
    text = re.sub(r"```.*?```|`[^`\n]*`|\$\$.*?\$\$", "", text, flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", text)
    assert [target for target in targets if not (path.parent / target).exists()] == []


@pytest.mark.parametrize("path", UNEDITED_NOTEBOOKS, ids=format_test_id)
def test_stored_outputs_contain_no_errors_warnings_or_paths(path):
    for output in (output for cell in read_cells(path, "code") for output in cell["outputs"]):
        assert output["output_type"] != "error"
        assert not re.search(r"Warning:|/tmp/|/home/|/root/|site-packages", "".join(output.get("text", "")))


@pytest.mark.parametrize("path", UNEDITED_NOTEBOOKS, ids=format_test_id)
def test_every_figure_has_alt_text(path):
    for cell in read_cells(path, "code"):
        if any("image/png" in output.get("data", {}) for output in cell["outputs"]):
            assert "#| fig-alt: " in "".join(cell["source"]), f"cell {cell['id']} has no #| fig-alt"


@pytest.mark.parametrize("name", annotated_transformer.__all__)
def test_lazy_top_level_name_resolves(name):
    assert callable(getattr(annotated_transformer, name))


def test_unknown_top_level_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'Translater'"):
        _ = annotated_transformer.Translater
