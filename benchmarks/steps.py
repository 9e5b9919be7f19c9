"""Training throughput in target tokens a second, against Marian and nn.Transformer, on the same batches."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

import torch
from torch.optim import Optimizer

from annotated_transformer.corpus.pairs import Pairs
from annotated_transformer.data.batches import Corpus, iterate_batches
from annotated_transformer.learning.optimiser import adam, set_learning_rate
from annotated_transformer.model.transformer import Transformer
from annotated_transformer.runtime.devices import choose_device
from annotated_transformer.runtime.threads import limit_threads
from annotated_transformer.training.executor import StepExecutor, open_executor
from annotated_transformer.training.preprocessing import prepare_corpus, train_tokenizers
from annotated_transformer.training.presets import BOOKS, Settings, override_settings
from annotated_transformer.training.run import build_optimizers
from benchmarks.corpora import fit_small_settings, read_split
from benchmarks.peers import ATTENTION_KERNELS, Marian, TorchTransformer, train_peer_step
from benchmarks.results import Measurement, Results, describe_machine
from benchmarks.timing import find_fastest_settings, measure_throughputs, time_call

SHAPES = ["small", "base", "books"]
LEARNING_RATE = 1e-4  # stable without warm-up; the throughput does not depend on it


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, help="default: small and base, and books on a GPU")
    parser.add_argument("--seconds", type=float, default=3, help="the approximate duration of each of our samples")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=3, help="the budget that `small` fits its shape to")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--device")


def synchronize_device(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def run_own_steps(executor: StepExecutor, optimizers: Sequence[Optimizer], batches: list[Corpus]) -> None:
    for pairs in batches:
        executor.step(pairs, optimizers)
    synchronize_device(executor.device)


def run_peer_steps(
    executor: StepExecutor, peer: Marian | TorchTransformer, optimizer: Optimizer, batches: list[Corpus], kernel: str
) -> None:
    """Train `peer` on `batches` with the device and precision of `executor`, and with all of its threads."""
    peer.set_attention_kernel(kernel)
    with limit_threads(executor.thread_count):
        for pairs in batches:
            train_peer_step(peer, optimizer, pairs.to_batch(), executor.precision)
    synchronize_device(executor.device)


def measure_shape(shape: str, settings: Settings, train_pairs: Pairs, args: Namespace) -> list[Measurement]:
    """Return one measurement with Adam, which includes the peers, and one with the preset's optimizer if it differs."""
    device, languages = choose_device(args.device), train_tokenizers(train_pairs, settings)
    config = settings.to_model_config(
        languages.src_tokenizer.get_vocab_size(), languages.tgt_tokenizer.get_vocab_size()
    )
    corpus = prepare_corpus(train_pairs, languages).corpus
    batch_iterator = iterate_batches(corpus, settings.batch_tokens, settings.batch_sentences, seed=0)
    torch.manual_seed(0)
    model = Transformer(config).to(device)
    peers: dict[str, Marian | TorchTransformer]
    with warnings.catch_warnings(action="ignore"):  # nn.Transformer warns about its inference-only nested tensors
        peers = {"Transformers Marian": Marian(config), "nn.Transformer": TorchTransformer(config)}

    with open_executor(model, settings) as executor:
        own_steps: dict[str, Callable[[list[Corpus]], None]] = {}
        for optimizer_name in dict.fromkeys(["adam", settings.optimiser]):
            optimizers = build_optimizers(model, override_settings(settings, optimiser=optimizer_name), executor)
            for optimizer in optimizers:
                set_learning_rate(optimizer, LEARNING_RATE / settings.learning_rate)
            own_steps[optimizer_name] = partial(run_own_steps, executor, optimizers)
        batches = list(islice(batch_iterator, 1 if device.type == "cpu" else 5))
        own_steps["adam"](batches)
        step_count = round(len(batches) * args.seconds / time_call(partial(own_steps["adam"], batches)))
        batches += islice(batch_iterator, max(0, step_count - len(batches)))

        calls: dict[str, Callable[[], None]] = {name: partial(steps, batches) for name, steps in own_steps.items()}
        kernels = {}
        for name, peer in peers.items():
            peer_steps = partial(
                run_peer_steps, executor, peer.to(device).train(), adam(peer.parameters(), LEARNING_RATE)
            )
            short_run = partial(peer_steps, batches[: 1 + len(batches) // 6])
            kernels[name] = find_fastest_settings(short_run, {"kernel": ATTENTION_KERNELS}, warm_up=True)["kernel"]
            calls[name] = partial(peer_steps, batches, kernels[name])

        for call in calls.values():  # warm-up: the first step on each batch shape is slow
            call()
        token_count = sum(int(pairs.targets.lengths.sum()) for pairs in batches)
        throughputs = measure_throughputs(calls, token_count, args.repeats)

    label = f"`{shape}`, {device.type}, {str(executor.precision).removeprefix('torch.')}"
    notes = [
        f"{config.d_model}/{config.d_ff}, {config.encoder_layers}+{config.decoder_layers} layers",
        "pre-norm (Marian as Pegasus)" if config.pre_norm else "post-norm",
        f"steps a sample: {len(batches)}",
        f"peers' attention: {', '.join(kernels.values())}",
    ]
    adam_fields = {name: throughputs[name] for name in peers}, "; ".join(notes)
    machine = describe_machine("transformers")
    job = "steps" if device.type == "cpu" else "gpu_steps"
    return [
        Measurement(job, f"{label}, Adam", throughputs.pop("adam"), *adam_fields, machine),
        *(
            Measurement(job, f"{label}, {name.capitalize()}", throughputs[name], machine=machine)
            for name in own_steps.keys() - {"adam"}
        ),
    ]


def run_job(args: Namespace, results: Results) -> None:
    train_pairs = read_split(args, "train")
    small_settings = fit_small_settings(train_pairs, args.minutes)
    shape_fields = ["d_model", "d_ff", "heads", "encoder_layers", "decoder_layers", "dropout", "pre_norm"]
    base_settings = override_settings(small_settings, **{name: vars(BOOKS)[name] for name in shape_fields})
    shape_settings = {"small": small_settings, "base": base_settings, "books": BOOKS}
    for shape in args.shapes or (SHAPES if choose_device(args.device).type == "cuda" else ["small", "base"]):
        settings = override_settings(shape_settings[shape], precision=args.precision)
        for measurement in measure_shape(shape, settings, train_pairs, args):
            results.add_measurement(measurement)
