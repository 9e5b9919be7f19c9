"""The time and memory of every feature, on small and large inputs, through the API, a notebook and the command line."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from annotated_transformer.training.presets import BOOKS
from annotated_transformer.training.run_directory import METRICS_FILE
from benchmarks.corpora import format_corpus_name, read_split, synthesize_pairs, write_pairs
from benchmarks.results import Measurement, Results, format_samples
from benchmarks.routes import ROUTES, Feature, measure_features
from benchmarks.timing import CLI, measure_process

SENTENCE = "The black cat does not see the small mice."


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="DIR")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=3, help="runs of each small case; a large case runs once")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES, help="for the large cases")
    parser.add_argument("--few", type=int, default=1000, help="the number of lines or pairs in a small case")
    parser.add_argument("--pairs", type=int, default=1_000_000, help="the size of the large corpus")
    parser.add_argument("--lines", type=int, default=100_000, help="the size of the large translation input")
    parser.add_argument("--sentences", type=int, default=BOOKS.batch_sentences, help="the size of the worst-case batch")
    parser.add_argument("--steps", type=int, default=300, help="the length of the `books` run")


def write_synthetic_corpus(args: Namespace, directory: Path, pair_count: int) -> Path:
    pairs = synthesize_pairs(read_split(args, "train"), pair_count)
    return write_pairs(pairs, directory / f"pairs{pair_count}", "en", "fr")


def build_corpus_feature(args: Namespace, directory: Path, pair_count: int) -> Feature:
    stem = write_synthetic_corpus(args, directory, pair_count)
    code = f"pairs = read_pairs({str(stem)!r})\n"
    code += "prepare_corpus(pairs, train_tokenizers(pairs, fit_small_settings(pairs, 10)))"
    return Feature(f"Read, learn BPE and tokenise {pair_count:,} pairs", code, ["corpus", stem])


def build_translate_feature(args: Namespace, directory: Path, line_count: int) -> Feature:
    path = write_synthetic_corpus(args, directory, line_count).with_suffix(".en")
    code = f"translator.translate(Path({str(path)!r}).read_text(encoding='utf-8').splitlines())"
    name = f"Translate {line_count:,} line{'s' * (line_count > 1)}"
    return Feature(name, code, ["translate", "--model", args.model], path)


def build_evaluate_feature(args: Namespace) -> Feature:
    code = f"pairs = read_pairs({args.data!r}, {args.src!r}, {args.tgt!r}, 'test')\n"
    code += "score(translator.translate(pairs.sources), pairs.targets)"
    return Feature("Evaluate the test set", code, ["evaluate", "--model", args.model, "--data", args.data])


def build_plot_feature(args: Namespace, directory: Path, text: str) -> Feature:
    path = directory / "plot.png"
    code = f"plot_attention(translator.attention({text!r})).savefig({str(path)!r})"
    name = f"Plot attention for {len(text.split())} words"
    return Feature(name, code, ["attention", text, "--model", args.model, "--out", path])


def measure_startup(args: Namespace, directory: Path) -> Iterator[Measurement]:
    cases = [
        ("`--help`", ["--help"], "an empty Python", "pass"),
        ("`translate` from cold", ["translate", "--model", args.model, SENTENCE], "`import torch`", "import torch"),
    ]
    for name, arguments, baseline_name, baseline_code in cases:
        seconds, baseline_seconds = [], []
        for _ in range(args.repeats):
            seconds.append(measure_process(*CLI, *arguments).seconds)
            baseline_seconds.append(measure_process(sys.executable, "-c", baseline_code).seconds)
        note = f"{baseline_name}: {format_samples(baseline_seconds)}"
        yield Measurement("features", f"{name}: seconds", seconds, note=note)


def measure_small_inputs(args: Namespace, directory: Path) -> Iterator[Measurement]:
    longest_sentence = max(read_split(args, "test").sources, key=len)
    features = [
        build_corpus_feature(args, directory, args.few),
        *(build_translate_feature(args, directory, line_count) for line_count in (1, args.few)),
        build_evaluate_feature(args),
        *(build_plot_feature(args, directory, text) for text in (SENTENCE, longest_sentence)),
    ]
    return measure_features(features, ROUTES, args.model, directory, args.repeats)


def measure_large_corpus(args: Namespace, directory: Path) -> Iterator[Measurement]:
    return measure_features([build_corpus_feature(args, directory, args.pairs)], args.routes, args.model, directory)


def measure_large_translation(args: Namespace, directory: Path) -> Iterator[Measurement]:
    return measure_features([build_translate_feature(args, directory, args.lines)], args.routes, args.model, directory)


def measure_worst_batch(args: Namespace, directory: Path) -> Iterator[Measurement]:
    usage = measure_process(sys.executable, Path(__file__).with_name("worst_batch.py"), args.sentences)
    name = f"`books`, one step on {args.sentences} x {BOOKS.max_tokens} tokens: peak MB"
    yield Measurement("features", name, [usage.peak_megabytes], note="30,000 words a language")


def measure_books_run(args: Namespace, directory: Path) -> Iterator[Measurement]:
    options = [
        "--data",
        args.data,
        "--src",
        args.src,
        "--tgt",
        args.tgt,
        "--steps",
        args.steps,
        "--set",
        "validations=1",
    ]
    usage = measure_process(*CLI, "train", "--preset", "books", "--out", directory / "books", *options)
    metric_rows = map(json.loads, (directory / "books" / METRICS_FILE).read_text().splitlines())
    losses = [round(row["loss"], 3) for row in metric_rows if "loss" in row]
    note = f"first loss {format_samples(losses[:1])}; {format_corpus_name(args)}; peak {usage.peak_megabytes:,} MB"
    yield Measurement("features", f"`books`, {args.steps} steps: last loss", losses[-1:], note=note)


PARTS = {
    "start": measure_startup,
    "small": measure_small_inputs,
    "corpus": measure_large_corpus,
    "lines": measure_large_translation,
    "worst": measure_worst_batch,
    "books": measure_books_run,
}


def run_job(args: Namespace, results: Results) -> None:
    for part in args.parts:
        with TemporaryDirectory() as directory:
            for measurement in PARTS[part](args, Path(directory)):
                results.add_measurement(measurement)
