"""`python joey.py DIR SETTINGS` trains Joey NMT on DIR/train and translates DIR/test.

It runs in Joey's environment, without this package, on Joey's own trainer, batches and search. It adds what Joey's
configuration file does not offer: bf16 on the CPU, fused Adam, and a learning rate that decays to zero over the budget.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import sentencepiece
import torch
from joeynmt.config import parse_global_args
from joeynmt.prediction import predict, prepare
from joeynmt.training import TrainManager

NEVER = 10**9  # an interval or a limit that no run reaches


def build_config(directory: Path, settings: dict[str, Any]) -> dict[str, Any]:
    language_config = {
        "level": "bpe",
        "voc_file": str(directory / "vocabulary.txt"),
        "tokenizer_type": "sentencepiece",
        "tokenizer_cfg": {"model_file": str(directory / "bpe.model")},
    }
    stack_config = {
        "type": "transformer",
        "num_heads": settings["heads"],
        "hidden_size": settings["d_model"],
        "ff_size": settings["d_ff"],
        "dropout": settings["dropout"],
        "layer_norm": "pre" if settings["pre_norm"] else "post",
        "embeddings": {"embedding_dim": settings["d_model"], "scale": True},
    }
    return {
        "name": "race",
        "model_dir": str(directory / "model"),
        "use_cuda": False,
        "random_seed": settings["seed"],
        "data": {
            "train": str(directory / "train"),
            "dev": str(directory / "test"),
            "src": language_config | {"lang": "src"},
            "trg": language_config | {"lang": "trg"},
        },
        "training": {
            "adam_betas": [0.9, 0.98],
            "scheduling": "exponential",  # required, and replaced by `TimeBudgetScheduler`
            "learning_rate": 1e-8,  # for the first step
            "learning_rate_min": 0,
            "label_smoothing": 0.1,
            "normalization": "tokens",
            "batch_type": "token",
            "batch_size": settings["batch_tokens"],
            "epochs": NEVER,
            "logging_freq": NEVER,
            "validation_freq": NEVER,
        },
        "testing": {"beam_size": 4, "beam_alpha": 1.0, "batch_size": 32},
        "model": {
            "initializer": "xavier_uniform",
            "embed_initializer": "xavier_uniform",
            "bias_initializer": "zeros",
            "tied_embeddings": True,
            "tied_softmax": True,
            "encoder": stack_config | {"num_layers": settings["encoder_layers"]},
            "decoder": stack_config | {"num_layers": settings["decoder_layers"]},
        },
    }


def train_sentencepiece(directory: Path, vocab_size: int) -> None:
    files = [str(directory / "train.src"), str(directory / "train.trg")]
    options = {"model_type": "bpe", "character_coverage": 1.0, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        input=files, model_prefix=str(directory / "bpe"), vocab_size=vocab_size, **options
    )
    lines = (directory / "bpe.vocab").read_text(encoding="utf-8").rstrip("\n").split("\n")
    (directory / "vocabulary.txt").write_text("".join(line.split("\t")[0] + "\n" for line in lines), encoding="utf-8")


class TimeBudgetScheduler:
    """Linear warm-up and decay over a budget in seconds, for Joey's trainer. Stops it when the budget is spent."""

    def __init__(self, trainer: Any, settings: dict[str, Any]) -> None:
        self.trainer, self.settings, self.start_time, self.elapsed_seconds = trainer, settings, time.perf_counter(), 0.0

    def step(self, step_count: int) -> None:
        self.elapsed_seconds = time.perf_counter() - self.start_time
        progress, warmup = self.elapsed_seconds / self.settings["seconds"], self.settings["warmup"]
        for group in self.trainer.optimizer.param_groups:
            group["lr"] = self.settings["learning_rate"] * min(progress / warmup, (1 - progress) / (1 - warmup))
        self.trainer.stats.is_max_update = progress >= 1

    def state_dict(self) -> dict[str, Any]:
        return {}


def main(directory: Path, settings: dict[str, Any]) -> None:
    torch.set_num_threads(settings["threads"])
    torch.manual_seed(settings["seed"])
    # Joey calls this method, which sentencepiece 0.2.3 lacks, to restrict the pieces to its vocabulary file.
    # That file lists every piece, so there is nothing to restrict.
    sentencepiece.SentencePieceProcessor.SetVocabulary = lambda self, pieces: None
    train_sentencepiece(directory, settings["vocab_size"])
    (directory / "model").mkdir()
    args = parse_global_args(build_config(directory, settings))
    model, train_data, test_data, _ = prepare(args, rank=0, mode="train")
    autocast = {"device_type": "cpu", "enabled": settings["bf16"], "dtype": torch.bfloat16}
    trainer = TrainManager(0, model, args.model_dir, args.device, 0, 0, autocast, args.seed, args.train, args.test)
    trainer.optimizer = torch.optim.Adam(model.parameters(), **trainer.optimizer.defaults | {"fused": True})
    trainer.scheduler = scheduler = TimeBudgetScheduler(trainer, settings)
    trainer.scheduler_step_at = "step"
    trainer.train_and_validate(train_data, test_data)
    translations = predict(model, test_data, args.device, 0, args=args.test, autocast=args.autocast)[2]
    (directory / "result.json").write_text(json.dumps([scheduler.elapsed_seconds, trainer.stats.steps, translations]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
