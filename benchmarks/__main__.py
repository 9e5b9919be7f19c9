"""Run one job, merge its measurements into the results file, and rewrite the tables and the plot."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from annotated_transformer.errors import UserError
from benchmarks.report import write_report
from benchmarks.results import Results

JOBS = ["steps", "translate", "race", "quality", "features", "language_model", "pretrained", "variants"]


def main() -> None:
    job_parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    job_parser.add_argument("job", choices=[*JOBS, "report"], help="JOB --help lists its options")
    name = job_parser.parse_args(sys.argv[1:2]).job
    job = import_module(f"benchmarks.{name}")  # deferred, so that a job requires only its own peers

    parser = argparse.ArgumentParser(prog=f"python -m benchmarks {name}", description=job.__doc__)
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs", help="the output directory")
    if name in JOBS:
        parser.add_argument("--data", default="multi30k", metavar="SOURCE", help="a corpus with a test set")
        parser.add_argument("--src", default="en")
        parser.add_argument("--tgt", default="fr")
        job.add_options(parser)
    args = parser.parse_args(sys.argv[2:])
    results = Results(args.docs / "performance.json")
    try:
        if name in JOBS:
            job.run_job(args, results)
    except UserError as error:
        parser.exit(2, f"error: {error}\n")
    write_report(results, args.docs)


if __name__ == "__main__":
    main()
