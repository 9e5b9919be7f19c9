"""Measurement records, and the JSON file that stores them."""

import json
import platform
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from statistics import median

import torch

from annotated_transformer.runtime.files import write_atomic
from annotated_transformer.runtime.threads import get_thread_count


def describe_machine(*package_names: str) -> str:
    """Return the hardware, the thread count, and the versions of Python, PyTorch and `package_names`."""
    cpu_name = (
        torch.cpu.get_capabilities()["cpu_name"] if hasattr(torch.cpu, "get_capabilities") else platform.machine()
    )
    gpu_names = [torch.cuda.get_device_name()] if torch.cuda.is_available() else []
    versions = [f"{name} {version(name)}" for name in ("torch", *package_names)]
    return ", ".join(
        [*gpu_names, cpu_name, f"{get_thread_count()} threads", f"Python {platform.python_version()}", *versions]
    )


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_samples(samples: list[float]) -> str:
    """Return the median, followed by the range if there is more than one sample."""
    sample_range = f" ({format_number(min(samples))} to {format_number(max(samples))})" if len(samples) > 1 else ""
    return format_number(median(samples)) + sample_range


@dataclass
class Measurement:
    """One table row: this package's `samples` of a quantity, and each peer's samples of the same quantity."""

    job: str
    name: str
    samples: list[float]
    peer_samples: dict[str, list[float]] = field(default_factory=dict)
    note: str = ""
    machine: str = field(default_factory=describe_machine)

    @property
    def key(self) -> tuple[str, str]:
        return self.job, self.name

    def format_peer(self, peer: str) -> str:
        """Return the samples of `peer` and our median as a multiple of its median, or "" if it was not measured."""
        if not (samples := self.peer_samples.get(peer)):
            return ""
        return f"{format_samples(samples)}; ours is {median(self.samples) / median(samples):.2f}x"


@dataclass
class RaceRun:
    """One arm of the race, trained for `budget` seconds. `seconds` and `bleu` have one value for each seed."""

    arm: str
    corpus: str
    budget: float
    settings: str
    seconds: list[float]
    bleu: list[float]
    machine: str

    @property
    def key(self) -> tuple[str, str, float]:
        """Excludes `settings`: the latest run of a budget replaces the earlier one, whatever its test score."""
        return self.arm, self.corpus, self.budget


class Results:
    """The results file at `path`. Each record is saved when it is added, and replaces any with the same key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        stored = json.loads(path.read_bytes()) if path.exists() else {"measurements": [], "race_runs": []}
        self.measurements = {record.key: record for record in (Measurement(**row) for row in stored["measurements"])}
        self.race_runs = {record.key: record for record in (RaceRun(**row) for row in stored["race_runs"])}

    def add_measurement(self, measurement: Measurement) -> None:
        self.measurements[measurement.key] = measurement
        peer_cells = [f"{peer}: {measurement.format_peer(peer)}" for peer in measurement.peer_samples]
        print(
            measurement.name, format_samples(measurement.samples), *peer_cells, measurement.note, sep=" | ", flush=True
        )
        self.save()

    def add_race_run(self, race_run: RaceRun) -> None:
        self.race_runs[race_run.key] = race_run
        self.save()

    def save(self) -> None:
        sections = []
        for name, records in (("measurements", self.measurements.values()), ("race_runs", self.race_runs.values())):
            lines = ",\n".join(json.dumps(asdict(record), ensure_ascii=False) for record in records)
            sections.append(f'"{name}": [\n{lines}\n]')  # one record per line, for readable diffs
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(self.path, ("{" + ",\n".join(sections) + "}\n").encode())
