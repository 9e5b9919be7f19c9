"""The corpora that the jobs run on."""

from argparse import Namespace
from pathlib import Path
from random import Random

from annotated_transformer.corpus.pairs import Pairs
from annotated_transformer.support.sources import read_pairs, read_training
from annotated_transformer.training.presets import Settings
from annotated_transformer.training.run_config import create_run_config

REFERENCE_CORPUS = "multi30k en-fr"  # the corpus of the plot, and of the lower-cased, tokenized BLEU


def format_corpus_name(args: Namespace) -> str:
    """Return the name of `args.data`, without its parent directories, and the language pair."""
    return f"{Path(args.data).name} {args.src}-{args.tgt}"


def read_split(args: Namespace, split: str, max_pairs: int | None = None) -> Pairs:
    """Read `split` of `args.data`, or a seeded sample of `max_pairs` from it."""
    if split == "test":
        pairs = read_pairs(args.data, args.src, args.tgt, split)
    else:
        pairs = read_training(args.data, None, args.src, args.tgt)[split == "valid"]
    if max_pairs and max_pairs < len(pairs):
        return pairs.select(sorted(Random(0).sample(range(len(pairs)), max_pairs)))
    return pairs


def fit_small_settings(train_pairs: Pairs, minutes: float) -> Settings:
    """Return the settings that the `small` preset chooses for `train_pairs` and a budget of `minutes`."""
    run_config, overrides = create_run_config({"preset": "small"}, {"minutes": minutes})
    run_config.scale_preset(train_pairs, overrides)
    return run_config.settings


def synthesize_pairs(pairs: Pairs, pair_count: int) -> Pairs:
    """Return `pair_count` mostly distinct pairs, each joining halves of two random `pairs`."""

    def join_halves(texts: list[str], first_index: int, second_index: int) -> str:
        first_words, second_words = texts[first_index].split(), texts[second_index].split()
        return " ".join(first_words[: len(first_words) // 2] + second_words[len(second_words) // 2 :])

    rng, synthetic_pairs = Random(0), Pairs("synthetic")
    for _ in range(pair_count):
        indices = rng.randrange(len(pairs)), rng.randrange(len(pairs))
        synthetic_pairs.add(join_halves(pairs.sources, *indices), join_halves(pairs.targets, *indices))
    return synthetic_pairs


def write_pairs(pairs: Pairs, stem: Path, src: str, tgt: str) -> Path:
    """Write two aligned files, `stem` with the suffixes `src` and `tgt`, and return `stem`."""
    for language, lines in ((src, pairs.sources), (tgt, pairs.targets)):
        stem.with_suffix(f".{language}").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return stem
