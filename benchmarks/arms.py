"""The arms of the race. Each trains for a budget in seconds, and then translates with a beam size of 4."""

import json
import time
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from annotated_transformer.corpus.pairs import Pairs
from annotated_transformer.data.batches import iterate_batches
from annotated_transformer.errors import UserError
from annotated_transformer.learning.optimiser import adam, linear_schedule, set_learning_rate
from annotated_transformer.model.transformer import ModelConfig
from annotated_transformer.runtime.devices import choose_precision
from annotated_transformer.runtime.threads import get_thread_count
from annotated_transformer.training.preprocessing import prepare_corpus, train_tokenizers
from annotated_transformer.training.presets import SMALL, override_settings
from annotated_transformer.training.run import train
from annotated_transformer.training.run_directory import METRICS_FILE
from benchmarks.corpora import write_pairs
from benchmarks.peers import Marian, generate, train_peer_step
from benchmarks.results import describe_machine
from benchmarks.timing import measure_process

CPU = torch.device("cpu")
JOEY_PYTHON = Path(__file__).parents[1] / ".venv-joey" / "bin" / "python"

PEER_SHAPE = {"d_model": 128, "d_ff": 512, "heads": 4, "encoder_layers": 4, "decoder_layers": 2}
PEER_SETTINGS = PEER_SHAPE | {"precision": "auto", "pre_norm": True, "dropout": 0.0, "batch_tokens": 1024}
DEFAULT_SETTINGS: dict[str, dict[str, Any]] = {
    "ours": {},
    "marian": PEER_SETTINGS | {"learning_rate": 0.005, "warmup": 0.3, "init_std": 0.07, "attention": "eager"},
    "joey": PEER_SETTINGS | {"learning_rate": 0.002, "warmup": 0.15},
}


@dataclass
class Task:
    train_pairs: Pairs
    valid_pairs: Pairs
    test_pairs: Pairs
    seed: int


class ArmResult(NamedTuple):
    seconds: float  # of training steps only
    step_count: int
    translations: list[str]  # of `Task.test_pairs`


def train_ours(task: Task, seconds: float, settings: dict[str, Any]) -> ArmResult:
    """Call `train`, with a single validation after the last step."""
    data, valid = (list(zip(pairs.sources, pairs.targets)) for pairs in (task.train_pairs, task.valid_pairs))
    with TemporaryDirectory() as directory:
        options: dict[str, Any] = {"minutes": seconds / 60, "validations": 1, "seed": task.seed, "device": "cpu"}
        translator = train(data, directory, preset="small", valid=valid, quiet=True, **options | settings)
        last_row = json.loads((Path(directory) / METRICS_FILE).read_text().splitlines()[-1])
    translations = translator.translate(task.test_pairs.sources, beam_size=4)
    return ArmResult(60 * last_row["minutes"], last_row["step"], translations)


def train_marian(task: Task, seconds: float, settings: dict[str, Any]) -> ArmResult:
    """Run a minimal loop with fused Adam, and with our tokenizer, length-sorted batches and schedule."""
    languages = train_tokenizers(task.train_pairs, override_settings(SMALL, vocab_size=settings["vocab_size"]))
    corpus = prepare_corpus(task.train_pairs, languages).corpus
    batches = iterate_batches(corpus, settings["batch_tokens"], None, task.seed)
    tokenizer, precision = languages.src_tokenizer, choose_precision(CPU, settings["precision"])
    shape = {field.name: settings[field.name] for field in fields(ModelConfig) if field.name in settings}
    torch.manual_seed(task.seed)
    peer = Marian(ModelConfig(tokenizer.get_vocab_size(), tokenizer.get_vocab_size(), **shape), settings["init_std"])
    peer.set_attention_kernel(settings["attention"])
    optimizer = adam(peer.train().parameters(), settings["learning_rate"])
    start_time, step_count = time.perf_counter(), 0
    while (elapsed_seconds := time.perf_counter() - start_time) < seconds:
        set_learning_rate(optimizer, linear_schedule(elapsed_seconds / seconds, settings["warmup"]))
        train_peer_step(peer, optimizer, next(batches).to_batch(), precision)
        step_count += 1
    translations = generate(
        peer.model.eval(), tokenizer, tokenizer, task.test_pairs.sources, beam_size=4, batch_size=64
    )
    return ArmResult(elapsed_seconds, step_count, translations)


def train_joey(task: Task, seconds: float, settings: dict[str, Any]) -> ArmResult:
    """Run Joey NMT in a subprocess, in its own virtual environment."""
    if not JOEY_PYTHON.exists():
        raise UserError("Joey NMT is not installed: run `make .venv-joey/installed`")
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_pairs(task.train_pairs, directory / "train", "src", "trg")
        write_pairs(task.test_pairs, directory / "test", "src", "trg")
        use_bf16 = choose_precision(CPU, settings["precision"]) == torch.bfloat16
        settings = settings | {"seconds": seconds, "seed": task.seed, "bf16": use_bf16, "threads": get_thread_count()}
        measure_process(JOEY_PYTHON, Path(__file__).with_name("joey.py"), directory, json.dumps(settings))
        return ArmResult(*json.loads((directory / "result.json").read_bytes()))


ARMS = {"ours": train_ours, "marian": train_marian, "joey": train_joey}


def describe_arm_machine(arm: str) -> str:
    """Return `describe_machine()` with the version of the toolkit that `arm` uses."""
    if arm == "joey":
        code = "from importlib.metadata import version; print(version('joeynmt'))"
        return f"{describe_machine()}, joeynmt {measure_process(JOEY_PYTHON, '-c', code).stdout.strip()}"
    return describe_machine("transformers") if arm == "marian" else describe_machine()
