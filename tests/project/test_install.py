"""A wheel built from the sdist is complete, declares what it imports, and works outside the checkout."""

import ast
import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions, packages_distributions
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from repository import PACKAGE_NAME, ROOT
from tiny import build_train_arguments, write_tsv

LAB_REQUIREMENTS = ["nbdev", "fastcore", "execnb", "jupyterlab"]


def list_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def wheel_directory(tmp_path_factory):
    """The unpacked wheel. `build` makes the sdist first, and then the wheel from that."""
    pytest.importorskip("build")
    build_directory = tmp_path_factory.mktemp("install")
    shutil.copytree(ROOT / PACKAGE_NAME, build_directory / "source" / PACKAGE_NAME)
    for path in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(path, build_directory / "source")
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", build_directory, build_directory / "source"],
        check=True,
    )
    (wheel,) = build_directory.glob("*.whl")
    with ZipFile(wheel) as archive:
        archive.extractall(build_directory / "unpacked")
    return build_directory / "unpacked"


@pytest.fixture(scope="module")
def distribution(wheel_directory):
    (metadata,) = distributions(path=[str(wheel_directory)])
    return metadata


def get_requirement_names(distribution, *extras):
    """Return the canonical names of the direct requirements, including those of `extras`."""
    return {
        canonicalize_name(requirement.name)
        for requirement in map(Requirement, distribution.requires)
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras)
    }


def test_wheel_contains_every_package_file(wheel_directory):
    assert list_files(wheel_directory / PACKAGE_NAME) == list_files(ROOT / PACKAGE_NAME)


def test_wheel_contains_only_the_package(wheel_directory):
    assert [path.name for path in wheel_directory.iterdir() if path.suffix != ".dist-info"] == [PACKAGE_NAME]


def test_lab_extra_requires_jupyterlab_and_nbdev(distribution):
    assert get_requirement_names(distribution, "lab") >= set(LAB_REQUIREMENTS)


def test_library_does_not_require_jupyterlab_or_nbdev(distribution):
    assert get_requirement_names(distribution, "ctranslate2", "transformers").isdisjoint(LAB_REQUIREMENTS)


def test_module_level_imports_are_declared_requirements(wheel_directory, distribution):
    """Imports inside functions are not checked: they load the optional libraries."""
    distributions_by_module = packages_distributions()
    for path in (wheel_directory / PACKAGE_NAME).rglob("*.py"):
        statements = ast.parse(path.read_bytes()).body
        names = [alias.name for node in statements if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in statements if isinstance(node, ast.ImportFrom) and not node.level]
        declared_names = get_requirement_names(distribution, path.stem.removeprefix("export_"))
        for name in {name.split(".")[0] for name in names} - {PACKAGE_NAME, *sys.stdlib_module_names}:
            assert declared_names & set(map(canonicalize_name, distributions_by_module.get(name, [name]))), (
                f"{path.name} imports {name}"
            )


def test_console_scripts_are_cli_and_nbdev_aliases(distribution):
    """nbdev 2 has scripts of these names and targets, so installing over it does not change their behaviour."""
    assert {script.name: script.value for script in distribution.entry_points.select(group="console_scripts")} == {
        "annotated-transformer": f"{PACKAGE_NAME}.cli:main",
        "nbdev_export": "nbdev.doclinks:nbdev_export",
        "nbdev_test": "nbdev.test:nbdev_test",
    }


def test_wheel_translates_plots_and_trains_without_extras(wheel_directory, tmp_path):
    blocked_modules = [*LAB_REQUIREMENTS, "IPython", "tensorboard", "ctranslate2", "transformers"]
    commands = [
        ["translate", "I am cold."],
        ["attention", "I am cold.", "--out", "map.html"],
        build_train_arguments("run", write_tsv(tmp_path / "pairs.tsv")),
        ["attention", "one two.", "--model", "run", "--out", "map.png"],
    ]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({blocked_modules!r}))
from annotated_transformer import cli
print(cli.__file__)
sys.exit(max(map(cli.main, {commands!r})))
"""
    environment = os.environ | {
        "PYTHONPATH": str(wheel_directory),
        "PYTHONIOENCODING": "utf-8",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, encoding="utf-8")
    assert stdout.splitlines()[:2] == [str(wheel_directory / PACKAGE_NAME / "cli.py"), "J'ai froid."]
    assert all((tmp_path / name).stat().st_size > 1000 for name in ("map.html", "map.png", "run/curve.png"))
