"""Test BLEU after a budget in minutes, through the command line, for any corpus, direction and sample size."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from sacrebleu.metrics import BLEU
from sacremoses import MosesPunctNormalizer, MosesTokenizer

from annotated_transformer.inference.scores import score
from benchmarks.corpora import REFERENCE_CORPUS, format_corpus_name, read_split, write_pairs
from benchmarks.results import Measurement, Results, describe_machine, format_samples
from benchmarks.timing import CLI, measure_process


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--pairs", type=int, help="train on a random sample of this many pairs")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="forwarded to `train`")
    parser.add_argument("--repeats", type=int, default=1, help="the number of seeds")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new directory for the first seed's model")


def compute_moses_bleu(hypotheses: list[str], references: list[str], language: str) -> float:
    """Return BLEU on lower-cased Moses tokens, the metric of the papers on Multi30k."""
    normalizer, tokenizer = MosesPunctNormalizer(language), MosesTokenizer(language)

    def tokenize_texts(texts: list[str]) -> list[str]:
        return [tokenizer.tokenize(normalizer.normalize(text.lower()), return_str=True) for text in texts]

    return (
        BLEU(tokenize="none", force=True).corpus_score(tokenize_texts(hypotheses), [tokenize_texts(references)]).score
    )


def run_job(args: Namespace, results: Results) -> None:
    test_pairs, usages, scores, moses_scores = read_split(args, "test"), [], [], []
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        data_options: list[object] = ["--data", args.data]
        if args.pairs:
            train_stem = write_pairs(read_split(args, "train", args.pairs), directory / "sample", args.src, args.tgt)
            valid_stem = write_pairs(read_split(args, "valid"), directory / "held_out", args.src, args.tgt)
            data_options = ["--data", train_stem, "--valid", valid_stem]
        source_path = write_pairs(test_pairs, directory / "test", "src", "tgt").with_suffix(".src")
        options = [*data_options, "--preset", "small", "--src", args.src, "--tgt", args.tgt, "--minutes", args.minutes]
        options += ["--set", *args.set] if args.set else []
        for seed in range(args.repeats):
            run_directory = args.keep if args.keep and seed == 0 else directory / f"seed{seed}"
            usages.append(measure_process(*CLI, "train", *options, "--seed", seed, "--out", run_directory))
            stdout = measure_process(*CLI, "translate", "--model", run_directory, stdin=source_path).stdout
            translations = stdout.split("\n")[:-1]
            scores.append(score(translations, test_pairs.targets, args.tgt))
            moses_scores.append(compute_moses_bleu(translations, test_pairs.targets, args.tgt))

    corpus = format_corpus_name(args) + (f", {args.pairs:,} pairs" if args.pairs else "")
    notes = [
        f"chrF {format_samples([seed_scores.chrf for seed_scores in scores])}",
        *([f"lower-cased, tokenised BLEU {format_samples(moses_scores)}"] if corpus == REFERENCE_CORPUS else []),
        f"{format_samples([usage.seconds for usage in usages])} s",
        f"peak {format_samples([usage.peak_megabytes for usage in usages])} MB",
    ]
    name = ", ".join([corpus, f"{args.minutes:g} min", *args.set]) + ": BLEU"
    samples, machine = (
        [round(seed_scores.bleu, 2) for seed_scores in scores],
        describe_machine("sacrebleu", "sacremoses"),
    )
    results.add_measurement(Measurement("quality", name, samples, note="; ".join(notes), machine=machine))
