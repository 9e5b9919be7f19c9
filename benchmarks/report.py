"""Regenerate the plot, and the tables between the markers of performance.md, from the results file."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from annotated_transformer.plotting.style import STYLE
from benchmarks.corpora import REFERENCE_CORPUS
from benchmarks.results import Measurement, RaceRun, Results, format_samples

BLEU_THRESHOLD = 50
ARM_LABELS = {"ours": "Ours", "marian": "Transformers Marian", "joey": "Joey NMT"}


def format_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table without its empty columns, or "" if there are no `rows`."""
    columns = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    lines = [headings, ["---"] * len(headings), *rows] if rows else []
    return "\n".join("| " + " | ".join(line[index] for index in columns) + " |" for line in lines)


def format_machines(machines: Iterable[str]) -> str:
    """Return a sentence for each distinct machine, omitting a description that is a prefix of another."""
    descriptions = list(dict.fromkeys(machines))
    longest = [text for text in descriptions if not any(other.startswith(text + ",") for other in descriptions)]
    return "\n\n".join(f"Measured on {text}." for text in longest)


def format_measurements(measurements: list[Measurement]) -> list[str]:
    peers = list(dict.fromkeys(peer for measurement in measurements for peer in measurement.peer_samples))
    rows = [
        [measurement.name, format_samples(measurement.samples), *map(measurement.format_peer, peers), measurement.note]
        for measurement in measurements
    ]
    machines = format_machines(measurement.machine for measurement in measurements)
    return [format_table(["Measurement", "Ours", *peers, "Notes"], rows), machines]


def select_race_runs(results: Results, arm: str, corpus: str) -> list[RaceRun]:
    """Return the runs of `arm` on `corpus`, shortest first."""
    runs = [run for run in results.race_runs.values() if (run.arm, run.corpus) == (arm, corpus)]
    return sorted(runs, key=lambda run: median(run.seconds))


def compute_time_bounds(runs: list[RaceRun]) -> tuple[float, float]:
    """Return the lower and upper bounds on the seconds to `BLEU_THRESHOLD`. An unobserved bound is 0 or infinity."""
    lower_bound = 0.0
    for run in runs:
        if median(run.bleu) >= BLEU_THRESHOLD:
            return lower_bound, median(run.seconds)
        lower_bound = median(run.seconds)
    return lower_bound, math.inf


def format_bounds(lower_bound: float, upper_bound: float, template: str) -> str:
    lower = [f"more than {template.format(lower_bound)}"] if lower_bound > 0 else []
    upper = [f"at most {template.format(upper_bound)}"] if upper_bound < math.inf else []
    return ", ".join(lower + upper)


def format_race(results: Results) -> list[str]:
    """Return a table of times for each corpus, a table of the arms' settings, and the machines."""
    tables = []
    for corpus in dict.fromkeys(run.corpus for run in results.race_runs.values()):
        own_lower, own_upper = compute_time_bounds(select_race_runs(results, "ours", corpus))
        rows = []
        for arm, label in ARM_LABELS.items():
            if runs := select_race_runs(results, arm, corpus):
                lower, upper = compute_time_bounds(runs)
                speedup = format_bounds(lower / own_upper, upper / own_lower if own_lower else math.inf, "{:.1f}x")
                scores = ", ".join(f"{median(run.bleu):.2f} in {median(run.seconds):.0f} s" for run in runs)
                rows.append([label, format_bounds(lower, upper, "{:.0f} s"), "" if arm == "ours" else speedup, scores])
        headings = ["Arm", f"Training time to {BLEU_THRESHOLD} BLEU", "Our speed-up", f"BLEU of each run, {corpus}"]
        tables.append(format_table(headings, rows))
    settings = {(ARM_LABELS[run.arm], f"`{run.settings}`") for run in results.race_runs.values() if run.settings}
    machines = format_machines(run.machine for run in results.race_runs.values())
    return [*tables, format_table(["Arm", "Settings"], sorted(settings)), machines]


def save_plot(results: Results, path: Path) -> bool:
    """Plot BLEU against minutes on `REFERENCE_CORPUS`. Return False, and write nothing, if there are no points."""
    series = {
        label: [
            (median(run.seconds) / 60, median(run.bleu)) for run in select_race_runs(results, arm, REFERENCE_CORPUS)
        ]
        for arm, label in ARM_LABELS.items()
    }
    series["Ours, start-up and validation included"] = sorted(
        (float(match[1]), median(measurement.samples))
        for measurement in results.measurements.values()
        if (match := re.fullmatch(rf"{REFERENCE_CORPUS}, ([\d.]+) min: BLEU", measurement.name))
    )
    if not any(series.values()):
        return False
    with rc_context(STYLE):
        figure = Figure(figsize=(6.5, 3.6))
        ax = figure.subplots()
        for (label, points), line_format in zip(series.items(), ["o-C0", "s-C1", "^-C2", "D--C0"]):
            if points:
                ax.plot(*zip(*points), line_format, label=label)
        ax.axhline(BLEU_THRESHOLD, color="0.7", linewidth=0.8, zorder=0)
        ax.set(xscale="log", xlabel="minutes of training; each point is a whole run", ylabel="test BLEU, beam 4")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "235" else "")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        figure.savefig(path, dpi=110)
    return True


def write_report(results: Results, docs_directory: Path) -> None:
    page_path = docs_directory / "performance.md"
    if not page_path.exists():
        return
    sections = {"race": format_race(results)} if results.race_runs else {}
    if save_plot(results, docs_directory / "performance.png"):
        sections["plot"] = ["![BLEU against minutes of training](performance.png)"]
    for job in {measurement.job for measurement in results.measurements.values()}:
        sections[job] = format_measurements([record for record in results.measurements.values() if record.job == job])

    def format_section(match: re.Match[str]) -> str:
        paragraphs = filter(None, sections.get(match[1], ["Not measured."]))
        return "\n\n".join([f"<!-- {match[1]} -->", *paragraphs, f"<!-- /{match[1]} -->"])

    text = page_path.read_text(encoding="utf-8")
    page_path.write_text(re.sub(r"(?s)<!-- (\w+) -->.*?<!-- /\1 -->", format_section, text), encoding="utf-8")
