"""Validation bits per byte of a small decoder with each change of chapter 30, which reads the file that this writes."""

import json
import math
from argparse import ArgumentParser, Namespace
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from annotated_transformer.data.batches import Corpus, iterate_batches, split_micro_batches
from annotated_transformer.language_model import variants
from annotated_transformer.language_model.decoder import DecoderConfig, NextTokenObjective
from annotated_transformer.language_model.model_files import build_decoder
from annotated_transformer.language_model.text_data import tokenize_windows, train_byte_tokenizer
from annotated_transformer.language_model.text_preset import TEXT
from annotated_transformer.learning.step import compute_mean_loss
from annotated_transformer.runtime.files import write_atomic
from annotated_transformer.runtime.threads import limit_threads
from annotated_transformer.training.budget import Progress
from annotated_transformer.training.executor import open_executor
from annotated_transformer.training.run import Trainer, fit
from benchmarks.corpora import read_split
from benchmarks.results import Results, describe_machine

BASELINE = DecoderConfig(vocab_size=512, d_model=64, d_ff=192, heads=4, layers=2, max_positions=64)
SETTINGS: dict[str, Any] = {"optimiser": "muon", "learning_rate": 0.005, "muon_ratio": 4.0, "weight_decay": 0.05}
SETTINGS |= {"schedule": "linear", "batch_tokens": 1024, "device": "cpu", "precision": "fp32", "workers": 1}
GATED = replace(BASELINE, d_ff=BASELINE.d_ff * 2 // 3)  # three matrices with the parameters of two
ARMS = {
    "baseline": BASELINE,
    "RMSNorm": replace(BASELINE, variants={"norm": "rms"}),
    "GELU": replace(BASELINE, variants={"feed_forward": "gelu"}),
    "SwiGLU": replace(GATED, variants={"feed_forward": "swiglu"}),
    "learned positions": replace(BASELINE, variants={"positions": "learned"}),
    "rotary positions": replace(BASELINE, variants={"positions": "rotary"}),
    "grouped queries": replace(BASELINE, variants={"kv_heads": 2}),
    "Llama's four": replace(
        GATED, variants={"norm": "rms", "feed_forward": "swiglu", "positions": "rotary", "kv_heads": 2}
    ),
}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path(variants.__file__).parents[1] / "assets" / "variants.json")


def measure_valid_loss(config: DecoderConfig, train: Corpus, valid: Corpus, step_count: int, seed: int) -> float:
    torch.manual_seed(seed)
    model, settings = build_decoder(config), replace(TEXT, **SETTINGS, seed=seed)
    with limit_threads(1), open_executor(model, settings, objective_class=NextTokenObjective) as executor:
        trainer = Trainer(model, settings, executor, Progress(total_steps=step_count))
        fit(trainer, iterate_batches(train, settings.batch_tokens, None, seed))
        return compute_mean_loss(executor.objective, split_micro_batches(valid, 4096))


def run_job(args: Namespace, results: Results) -> None:
    train_text, valid_text = ("\n".join(read_split(args, split).sources) + "\n" for split in ("train", "valid"))
    tokenizer = train_byte_tokenizer(train_text, BASELINE.vocab_size)
    train, valid = (tokenize_windows(tokenizer, text, BASELINE.max_positions) for text in (train_text, valid_text))
    scale, arms = len(valid.sources.ids) / len(valid_text.encode()) / math.log(2), {}
    with ProcessPoolExecutor(args.seeds) as pool:
        for name, config in ARMS.items():
            losses = pool.map(partial(measure_valid_loss, config, train, valid, args.steps), range(args.seeds))
            count = sum(parameter.numel() for parameter in build_decoder(config).parameters())
            arms[name] = {"parameter_count": count, "bits_per_byte": [round(scale * loss, 4) for loss in losses]}
            print(name, arms[name], flush=True)
    record = {"corpus": f"{Path(args.data).name} {args.src}", "steps": args.steps, "settings": SETTINGS}
    record |= {"machine": describe_machine(), "arms": arms}
    write_atomic(args.out, (json.dumps(record, indent=1) + "\n").encode())
