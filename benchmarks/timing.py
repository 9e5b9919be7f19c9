"""Interleaved timing of calls, a search for a peer's fastest settings, and the resource usage of a process."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from annotated_transformer.errors import UserError

CLI = [sys.executable, "-m", "annotated_transformer"]


def time_call(call: Callable[[], object]) -> float:
    """Return the wall time of `call()` in seconds."""
    start_time = time.perf_counter()
    call()
    return time.perf_counter() - start_time


def measure_throughputs(
    calls: Mapping[str, Callable[[], object]], item_count: int, repeat_count: int
) -> dict[str, list[float]]:
    """Return `repeat_count` samples of items per second for each call, interleaved so that drift affects all alike."""
    throughputs: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeat_count):
        for name, call in calls.items():
            throughputs[name].append(round(item_count / time_call(call), 2))
    return throughputs


def find_fastest_settings(
    call: Callable[..., object], choices: Mapping[str, list[Any]], warm_up: bool = False
) -> dict[str, Any]:
    """Return the fastest keyword arguments for `call`, by coordinate descent. `warm_up` runs each once untimed."""

    def time_settings(settings: dict[str, Any]) -> float:
        if warm_up:
            call(**settings)
        return time_call(partial(call, **settings))

    best_settings = {name: values[0] for name, values in choices.items()}
    best_seconds = time_settings(best_settings)
    for name, values in choices.items():
        for value in values[1:]:
            settings = best_settings | {name: value}
            if (seconds := time_settings(settings)) < best_seconds:
                best_settings, best_seconds = settings, seconds
    return best_settings


def format_settings(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


class ProcessUsage(NamedTuple):
    seconds: float
    peak_megabytes: float
    stdout: str


def measure_process(*command: object, stdin: Path | None = None) -> ProcessUsage:
    """Run `command` to completion. Return its wall time, peak resident memory and standard output."""
    with TemporaryDirectory() as directory, (stdin or Path(os.devnull)).open("rb") as input_file:
        usage_path = Path(directory) / "usage.json"
        arguments = [sys.executable, Path(__file__).with_name("launcher.py"), usage_path, *command]
        process = subprocess.run([*map(str, arguments)], stdin=input_file, capture_output=True, encoding="utf-8")
        if process.returncode:
            command_line = " ".join(map(str, command))
            raise UserError(f"`{command_line}` exited with status {process.returncode}:\n{process.stderr[-2000:]}")
        seconds, peak_megabytes = json.loads(usage_path.read_text())
        return ProcessUsage(seconds, peak_megabytes, process.stdout)
