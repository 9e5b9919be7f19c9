"""Validation bits per byte of our language model, beside a Transformers GPT-2 loop with AdamW and twice the time."""

import math
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import GPT2Config, GPT2LMHeadModel

from annotated_transformer.data.batches import Corpus, iterate_batches, split_micro_batches
from annotated_transformer.errors import DivergenceError
from annotated_transformer.language_model.decoder import NextTokenObjective
from annotated_transformer.language_model.model_files import build_decoder
from annotated_transformer.language_model.text_data import tokenize_windows, train_byte_tokenizer
from annotated_transformer.language_model.text_preset import TEXT, scale_text_preset, to_decoder_config
from annotated_transformer.learning.optimiser import linear_schedule, set_learning_rate
from annotated_transformer.runtime.devices import choose_precision
from annotated_transformer.runtime.threads import get_thread_count, limit_threads
from annotated_transformer.training.budget import Progress
from annotated_transformer.training.executor import open_executor
from annotated_transformer.training.presets import Settings
from annotated_transformer.training.run import Trainer, fit
from benchmarks.corpora import read_split
from benchmarks.results import Measurement, Results, describe_machine
from benchmarks.timing import format_settings

VOCAB_SIZE, CONTEXT_LENGTH, PEER = 1024, 128, "Transformers GPT-2"
Predictor = Callable[[Tensor], Tensor]  # (batch, length) ids -> (batch, length, vocab) logits
Clock = Callable[[], float]
Arm = Callable[[Settings, Corpus, float, Clock], Predictor]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=60, help="the peer's training time; ours is half of it")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each arm with its best settings")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds on one thread, for a busy machine")


def train_ours(settings: Settings, corpus: Corpus, seconds: float, clock: Clock) -> Predictor:
    model = build_decoder(to_decoder_config(settings, VOCAB_SIZE))
    with open_executor(model, settings, objective_class=NextTokenObjective) as executor:
        trainer = Trainer(model, settings, executor, Progress(total_seconds=seconds, clock=clock))
        fit(trainer, iterate_batches(corpus, settings.batch_tokens, None, settings.seed))
    return model.eval()


def train_gpt2(settings: Settings, corpus: Corpus, seconds: float, clock: Clock) -> Predictor:
    """Train with PyTorch's fused attention, GELU and AdamW, gradient clipping, and our schedule and precision."""
    shape = {"n_embd": settings.d_model, "n_layer": settings.decoder_layers, "n_head": settings.heads}
    options = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop", "bos_token_id", "eos_token_id"], 0)
    config = GPT2Config(
        vocab_size=VOCAB_SIZE,
        n_positions=CONTEXT_LENGTH,
        activation_function="gelu",
        use_cache=False,
        **shape,
        **options,
    )
    model, precision = GPT2LMHeadModel(config).train(), choose_precision(torch.device("cpu"), settings.precision)
    groups = [
        {"params": [p for p in model.parameters() if (p.dim() == 2) == is_matrix], "weight_decay": 0.1 * is_matrix}
        for is_matrix in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, settings.learning_rate, betas=(0.9, 0.95), fused=True)
    batches, start_time = iterate_batches(corpus, settings.batch_tokens, None, settings.seed), clock()
    while (fraction := (clock() - start_time) / seconds) < 1:
        set_learning_rate(optimizer, linear_schedule(max(fraction, 1e-3)))
        batch = next(batches).to_batch()
        with torch.autocast("cpu", precision, enabled=precision != torch.float32):
            loss = F.cross_entropy(model(batch.src).logits.flatten(0, 1), batch.labels.flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return lambda ids: model.eval()(ids).logits


@dataclass
class TextBenchmark:
    """The windows that both arms train and are scored on."""

    train: Corpus
    valid: Corpus
    valid_byte_count: int
    clock: Clock

    def measure_bits_per_byte(self, arm: Arm, seconds: float, overrides: dict[str, Any], seed: int = 0) -> float:
        settings = replace(TEXT, **overrides, seed=seed, dropout=0.0, device="cpu")
        settings = scale_text_preset(settings, len(self.train.sources.ids), 1e11, keep=[*overrides, "dropout"])
        torch.manual_seed(seed)
        try:
            predict = arm(replace(settings, max_tokens=CONTEXT_LENGTH), self.train, seconds, self.clock)
        except DivergenceError:
            return math.inf
        with torch.no_grad():
            batches = split_micro_batches(self.valid, 4096)
            losses = [F.cross_entropy(predict(batch.src).mT, batch.labels, reduction="none") for batch in batches]
        bits = torch.cat(losses).mean().nan_to_num(math.inf).item() / math.log(2) * len(self.valid.sources.ids)
        print(f"{arm.__name__}, {format_settings(overrides)}: {bits / self.valid_byte_count:.3f}", flush=True)
        return round(bits / self.valid_byte_count, 4)

    def tune_settings(self, arm: Arm, seconds: float, learning_rate: float) -> dict[str, Any]:
        """Return the best settings by coordinate descent: each is halved, or else doubled, while the score improves."""
        best_settings: dict[str, Any] = {"learning_rate": learning_rate, "batch_tokens": 1024, "d_model": 64}
        best_score = self.measure_bits_per_byte(arm, seconds, best_settings)
        for name, initial_value in list(best_settings.items()):
            for factor in (0.5, 2):
                while best_settings[name] == initial_value or (best_settings[name] > initial_value) == (factor > 1):
                    settings = best_settings | {name: type(initial_value)(best_settings[name] * factor)}
                    if (score := self.measure_bits_per_byte(arm, seconds, settings)) >= best_score:
                        break
                    best_settings, best_score = settings, score
        return best_settings


def run_job(args: Namespace, results: Results) -> None:
    train_text, valid_text = ("\n".join(read_split(args, split).sources) + "\n" for split in ("train", "valid"))
    tokenizer = train_byte_tokenizer(train_text, VOCAB_SIZE)
    train, valid = (tokenize_windows(tokenizer, text, CONTEXT_LENGTH) for text in (train_text, valid_text))
    clock = time.process_time if args.cpu_time else time.perf_counter
    benchmark, samples, notes = TextBenchmark(train, valid, len(valid_text.encode()), clock), [], []
    arms = [(PEER, train_gpt2, args.seconds, 0.004), ("Ours", train_ours, args.seconds / 2, 0.006)]
    with limit_threads(1 if args.cpu_time else get_thread_count()):
        for label, arm, seconds, learning_rate in arms:
            settings = benchmark.tune_settings(arm, seconds, learning_rate)
            samples.append([benchmark.measure_bits_per_byte(arm, seconds, settings, 1 + i) for i in range(args.seeds)])
            notes.append(f"{label}: `{format_settings(settings)}`")
        machine = describe_machine("transformers")
    unit = "CPU seconds on one thread" if args.cpu_time else "seconds"
    budgets = f"ours after {args.seconds / 2:g} and the peer after {args.seconds:g} {unit}"
    name = f"{Path(args.data).name} {args.src}: validation bits per byte, {budgets}"
    results.add_measurement(
        Measurement("language_model", name, samples[1], {PEER: samples[0]}, "; ".join(notes), machine)
    )
