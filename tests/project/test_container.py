"""The container's files and scripts, as far as they can be tested without root or a container engine."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from types import SimpleNamespace

import pytest
import torch
from repository import NOTEBOOKS, ROOT, read_text

DOCKERFILE = read_text("Dockerfile")
DEV_CONTAINER = json.loads(read_text(".devcontainer/devcontainer.json"))
IGNORE_RULES = [line for line in read_text(".dockerignore").splitlines() if line and not line.startswith("#")]
PASSWD = "root:x:0:0::/root:/bin/bash\nreader:x:1000:1000::/home/reader:/bin/bash\n"
entrypoint = SimpleNamespace(**runpy.run_path(str(ROOT / "docker/entrypoint.py")))
lab = SimpleNamespace(**runpy.run_path(str(ROOT / "docker/lab.py")))
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs uids")


def is_in_build_context(path):
    """Apply .dockerignore: the last rule that matches `path` or one of its parents decides."""
    candidates = [path, *map(str, PurePosixPath(path).parents)]
    matches = [rule for rule in IGNORE_RULES if any(fnmatchcase(name, rule.lstrip("!")) for name in candidates)]
    return not matches or matches[-1].startswith("!")


@pytest.mark.skipif(shutil.which("hadolint") is None, reason="no hadolint on PATH")
def test_dockerfile_passes_hadolint():
    result = subprocess.run(["hadolint", "--no-color", "Dockerfile"], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_dependency_layer_copies_only_requirement_files():
    dependency_layers = DOCKERFILE[: DOCKERFILE.rindex("pip install")]
    expected_sources = ["settings.ini setup.py constraints.txt"]
    assert re.findall(r"^COPY (.*) \S+$", dependency_layers, re.MULTILINE) == expected_sources


@pytest.mark.parametrize(
    "path", ["annotated_transformer/data/toy.py", "docker/lab.py", "pyproject.toml", "settings.ini", "constraints.txt"]
)
def test_build_context_includes_source(path):
    assert is_in_build_context(path)


def test_build_context_includes_every_notebook():
    assert [path for path in NOTEBOOKS if not is_in_build_context(path.relative_to(ROOT).as_posix())] == []


@pytest.mark.parametrize(
    "path", [".git/config", ".venv/bin/pip", "runs/a/run.json", "data/a.en", "nbs/data/a.en", "nbs/runs/a", "notes.txt"]
)
def test_build_context_excludes_local_files(path):
    assert not is_in_build_context(path)


def test_dev_container_builds_root_dockerfile():
    assert (ROOT / ".devcontainer" / DEV_CONTAINER["build"]["dockerfile"]).samefile(ROOT / "Dockerfile")
    assert (ROOT / ".devcontainer" / DEV_CONTAINER["build"]["context"]).samefile(ROOT)


def test_dev_container_passes_only_declared_build_arguments():
    assert set(DEV_CONTAINER["build"]["args"]) <= set(re.findall(r"^ARG (\w+)", DOCKERFILE, re.MULTILINE))


def test_dev_container_mounts_workspace_at_workdir():
    assert f"WORKDIR {DEV_CONTAINER['workspaceFolder']}\n" in DOCKERFILE


def test_dev_container_runs_as_reader():
    assert DEV_CONTAINER["containerUser"] == "reader"


@pytest.fixture
def passwd_path(tmp_path):
    (tmp_path / "passwd").write_text(PASSWD)
    return tmp_path / "passwd"


@pytest.mark.parametrize(("uid", "gid"), [(1000, 1000), (1234, 20), (1_500_000_000, 100)])
def test_command_runs_as_checkout_owner(tmp_path, passwd_path, uid, gid):
    expected_prefix = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs", "--"]
    assert entrypoint.prepare_privilege_drop(uid, gid, tmp_path, passwd_path) == expected_prefix


@pytest.mark.parametrize(("uid", "gid", "expected_count"), [(1000, 1000, 0), (1234, 20, 1), (1_500_000_000, 100, 1)])
def test_unknown_owner_gets_one_passwd_entry_across_restarts(tmp_path, passwd_path, uid, gid, expected_count):
    for _restart in range(2):
        entrypoint.prepare_privilege_drop(uid, gid, tmp_path, passwd_path)
    assert passwd_path.read_text().startswith(PASSWD)
    assert passwd_path.read_text().count(f"host:x:{uid}:{gid}:") == expected_count


@pytest.mark.parametrize("world_writable", [True, False])
def test_root_owned_checkout_runs_as_reader(tmp_path, passwd_path, monkeypatch, world_writable):
    umasks = []
    monkeypatch.setattr(os, "umask", umasks.append)
    monkeypatch.setattr(subprocess, "run", lambda command: SimpleNamespace(returncode=0 if world_writable else 1))
    prefix = entrypoint.prepare_privilege_drop(0, 0, tmp_path, passwd_path)
    assert {"--reuid=1000", "--no-new-privs"} <= set(prefix)
    assert ("--ambient-caps=+dac_override" in prefix) is not world_writable
    assert umasks == ([] if world_writable else [0o002])


def run_entrypoint_as_non_root(checkout, *command):
    """Run the entry point as `docker run --user` does, whichever user runs the tests."""
    script = "import os, pathlib, sys, entrypoint; os.geteuid = lambda: 1234; "
    script += "sys.exit(entrypoint.main(sys.argv[2:], pathlib.Path(sys.argv[1])))"
    arguments = [sys.executable, "-B", "-c", script, checkout, *command]
    return subprocess.run(arguments, cwd=ROOT / "docker", capture_output=True, text=True)


@requires_posix
def test_entrypoint_forwards_arguments_and_exit_status():
    result = run_entrypoint_as_non_root(ROOT, "sh", "-c", 'printf "%s|" "$@"; exit 3', "sh", "I am cold.", "$x *", "")
    assert (result.returncode, result.stdout) == (3, "I am cold.|$x *||")


@requires_posix
def test_entrypoint_reports_unknown_command_in_one_line():
    result = run_entrypoint_as_non_root(ROOT, "tarnslate")
    assert result.returncode == 127
    assert re.fullmatch(r".*tarnslate.*\n", result.stderr)


def test_entrypoint_reports_wrong_mount_in_one_line(tmp_path):
    result = run_entrypoint_as_non_root(tmp_path, "echo", "started")
    assert (result.returncode, result.stdout) == (2, "")
    assert re.fullmatch(r".*not a checkout.*\n", result.stderr)


@pytest.mark.parametrize(
    "expected_text",
    ["http://127.0.0.1:8888/lab/tree/nbs/index.ipynb?token=a%26b%20c\n", "-p 127.0.0.1:8888:8888", "GPU: T4"],
    ids=["url", "port_option", "gpu"],
)
def test_startup_message_content(expected_text):
    assert expected_text in lab.format_startup_message(8888, "a&b c", "T4", writable=True)


@pytest.mark.parametrize("writable", [True, False])
def test_startup_message_warns_only_when_notebooks_are_read_only(writable):
    assert ("cannot be saved" in lab.format_startup_message(8888, "a", "T4", writable)) is not writable


@pytest.mark.parametrize(
    ("cuda_version", "device_names", "expected_text"),
    [("13.0", ["T4", "A10"], "T4, A10"), ("13.0", [], "--gpus all"), (None, [], "CPU-only")],
)
def test_gpu_probe_distinguishes_missing_device_from_cpu_build(
    monkeypatch, capsys, cuda_version, device_names, expected_text
):
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(device_names))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(device_names))
    monkeypatch.setattr(torch.cuda, "get_device_name", device_names.__getitem__)
    exec(lab.GPU_PROBE_SCRIPT, {})
    assert expected_text in capsys.readouterr().out
