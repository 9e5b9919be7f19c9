"""Run the GPU tests, every chapter's cells and the GPU benchmarks, and write one Markdown report."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from annotated_transformer.runtime.devices import choose_device
from annotated_transformer.runtime.files import write_atomic
from annotated_transformer.runtime.threads import get_thread_count
from benchmarks.results import describe_machine

ROOT = Path(__file__).resolve().parents[1]
PARTS = ["tests", "chapters", "benchmarks"]
THREADS_PER_CHAPTER = 2


class CheckResult(NamedTuple):
    name: str
    passed: bool
    seconds: float
    output: str


def run_check(name: str, *arguments: object, thread_count: int | None = None) -> CheckResult:
    """Run Python with `arguments` on this checkout's package, and print whether it exited with status 0."""
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search_path, "OMP_NUM_THREADS": str(thread_count or get_thread_count())}
    command, start_time = [sys.executable, *map(str, arguments)], time.perf_counter()
    process = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", errors="replace")
    passed = process.returncode == 0
    print(f"{name}: {'passed' if passed else 'FAILED'}", file=sys.stderr, flush=True)
    output = process.stdout if passed else process.stdout + process.stderr
    return CheckResult(name, passed, time.perf_counter() - start_time, output.strip())


def check_chapters(notebooks: list[Path]) -> list[CheckResult]:
    """Run each notebook in a process of its own, several at a time. Only a failure's output is kept."""

    def check_chapter(notebook: Path) -> CheckResult:
        result = run_check(notebook.name, "-m", "benchmarks.run_cells", notebook, thread_count=THREADS_PER_CHAPTER)
        return result._replace(output="") if result.passed else result

    with ThreadPoolExecutor(max(1, get_thread_count() // THREADS_PER_CHAPTER)) as pool:
        return list(pool.map(check_chapter, notebooks))


def run_benchmarks(data: str, device_name: str, output_directory: Path) -> list[CheckResult]:
    """Run the jobs one at a time. Their samples go to performance.json in `output_directory`."""
    jobs = {"steps": ["--shapes", "books", "small", "--seconds", 0.5], "translate": ["--singles", 10]}
    options = ["--data", data, "--device", device_name, "--docs", output_directory]
    return [run_check(f"benchmark {job}", "-m", "benchmarks", job, *options, *jobs[job]) for job in jobs]


def format_report(results: list[CheckResult], device_name: str) -> str:
    lines = ["# GPU check", "", f"Device: {device_name}. {describe_machine()}.", ""]
    if device_name == "cpu":
        lines += ["No usable GPU was found: the GPU tests are skipped, and the benchmarks are not run.", ""]
    lines += ["| Check | Result | Seconds |", "|---|---|---|"]
    lines += [
        f"| {name} | {'passed' if passed else 'FAILED'} | {seconds:.0f} |" for name, passed, seconds, _ in results
    ]
    for result in results:
        if result.output:
            lines += ["", f"## {result.name}", "", *(f"    {line}" for line in result.output.splitlines()[-150:])]
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--data", default="tatoeba", metavar="SOURCE", help="the benchmarks' corpus (default: tatoeba)")
    parser.add_argument("--out", type=Path, default=Path("build/gpu-report.md"), help="default: %(default)s")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    args = parser.parse_args()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    device_name, results = choose_device().type, []
    if "tests" in args.parts:
        results.append(run_check("GPU tests", "-m", "pytest", "-q", "--tb=short", ROOT / "tests" / "gpu"))
    if "chapters" in args.parts:
        results += check_chapters([ROOT / "nbs" / "index.ipynb", *sorted(ROOT.glob("nbs/[0-9]*.ipynb"))])
    if "benchmarks" in args.parts and device_name != "cpu":
        results += run_benchmarks(args.data, device_name, args.out.parent)
    write_atomic(args.out, format_report(results, device_name).encode())
    print(f"{sum(result.passed for result in results)} of {len(results)} checks passed; the report is {args.out}")
    return 0 if all(result.passed for result in results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
