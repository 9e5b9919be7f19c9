"""Training time to 50 BLEU. Each point is a complete run, because the learning rate decays to zero over the budget."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any

from annotated_transformer.errors import make_unknown_name_error
from annotated_transformer.inference.scores import score_bleu
from benchmarks.arms import ARMS, DEFAULT_SETTINGS, Task, describe_arm_machine
from benchmarks.corpora import fit_small_settings, format_corpus_name, read_split
from benchmarks.report import BLEU_THRESHOLD
from benchmarks.results import RaceRun, Results
from benchmarks.timing import format_settings

INITIAL_BUDGETS = {"ours": 60, "marian": 180, "joey": 600}  # seconds
BUDGET_RATIO = 1.3  # between consecutive budgets


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seconds", nargs="+", type=float, help="the budgets to run (default: search for 50 BLEU)")
    parser.add_argument("--cap", type=float, default=1200, help="the maximum budget of the search, in seconds")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="override the arms' settings")
    parser.add_argument("--tune", action="store_true", help="score the validation set, and print without saving")
    parser.add_argument("--sentences", type=int, help="with --tune, the number of sentences to score")
    parser.add_argument("--repeats", type=int, default=1, help="the number of seeds")


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for name, _, text in (assignment.partition("=") for assignment in assignments):
        overrides[name] = text
        with suppress(ValueError):
            overrides[name] = json.loads(text.lower())
    return overrides


def run_arm(arm: str, args: Namespace, results: Results, budget: float) -> bool:
    """Train `arm` for `budget` seconds and record its score. Return whether it reached `BLEU_THRESHOLD`."""
    train_pairs, valid_pairs = read_split(args, "train"), read_split(args, "valid")
    test_pairs = read_split(args, "valid", args.sentences) if args.tune else read_split(args, "test")
    settings, overrides = DEFAULT_SETTINGS[arm], parse_overrides(args.set)
    if arm != "ours":
        settings = settings | {"vocab_size": fit_small_settings(train_pairs, budget / 60).vocab_size}
        for name in overrides.keys() - settings.keys():
            raise make_unknown_name_error("setting", name, settings)
    seconds, bleu, settings = [], [], settings | overrides
    for seed in range(args.repeats):
        result = ARMS[arm](Task(train_pairs, valid_pairs, test_pairs, seed), budget, settings)
        seconds.append(round(result.seconds, 1))
        bleu.append(round(score_bleu(result.translations, test_pairs.targets, args.tgt)[0].score, 2))
        print(f"{arm}: BLEU {bleu[-1]} after {result.step_count:,} steps in {seconds[-1]} s", *args.set, flush=True)
    if not args.tune:
        corpus, machine = format_corpus_name(args), describe_arm_machine(arm)
        results.add_race_run(RaceRun(arm, corpus, budget, format_settings(settings), seconds, bleu, machine))
    return median(bleu) >= BLEU_THRESHOLD


def search_budgets(reaches_threshold: Callable[[float], bool], initial_budget: float, max_budget: float) -> None:
    """Try budgets until two consecutive ones bracket the threshold, or `max_budget` fails to reach it."""
    budget = min(initial_budget, max_budget)
    if reaches_threshold(budget):
        while budget > 2 and reaches_threshold(budget := round(budget / BUDGET_RATIO)):
            pass
    else:
        while budget < max_budget and not reaches_threshold(
            budget := min(max_budget, round(budget * BUDGET_RATIO) + 1)
        ):
            pass


def run_job(args: Namespace, results: Results) -> None:
    for arm in args.arms:
        if not args.seconds:
            search_budgets(partial(run_arm, arm, args, results), INITIAL_BUDGETS[arm], args.cap)
        for budget in args.seconds or []:
            run_arm(arm, args, results, budget)
