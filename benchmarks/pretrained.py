"""Greedy generation with pretrained weights, and the memory that loading them takes, beside Transformers in float32."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial

import torch
from transformers import AutoModelForCausalLM

from annotated_transformer.errors import UserError
from annotated_transformer.language_model.interface import LanguageModel
from benchmarks.results import Measurement, Results, describe_machine
from benchmarks.timing import measure_process, measure_throughputs

PEER = "Transformers"
PROMPT = "The black cat does not see the small mice, because"
LOAD_PROGRAMS = {  # the imports, then the load and one token, which reads every weight
    "ours": (
        "from annotated_transformer.language_model.interface import LanguageModel",
        "LanguageModel.load(sys.argv[1], 'cpu').generate('A', 1)",
    ),
    PEER: (
        "import torch; from transformers import AutoModelForCausalLM, AutoTokenizer",
        "ids = AutoTokenizer.from_pretrained(sys.argv[1])('A', return_tensors='pt');"
        "AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32).generate(**ids, max_new_tokens=1)",
    ),
}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--models", nargs="+", default=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tokens", type=int, default=64, help="the number of tokens to generate")
    parser.add_argument("--repeats", type=int, default=5)


def measure_generation(args: Namespace, source: str) -> Measurement:
    language_model = LanguageModel.load(source, "cpu")
    peer_model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()
    language_model.eos_ids, peer_model.generation_config.eos_token_id = (), None  # both write exactly `args.tokens`

    @torch.inference_mode()
    def generate_with_peer() -> str:
        ids = torch.tensor([language_model.encode(PROMPT)])
        options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": args.tokens, "do_sample": False}
        return language_model.tokenizer.decode(peer_model.generate(ids, **options)[0, ids.size(1) :].tolist())

    generate_with_ours = partial(language_model.generate, PROMPT, args.tokens, temperature=0)
    calls: dict[str, Callable[[], str]] = {"ours": generate_with_ours, PEER: generate_with_peer}
    if len({call().strip() for call in calls.values()}) > 1:  # also the warm-up
        raise UserError(f"the greedy text of {source} differs from that of {PEER}")
    samples = measure_throughputs(calls, args.tokens, args.repeats)
    note, machine = f"{args.tokens} tokens, identical text", describe_machine("transformers")
    return Measurement("pretrained", f"{source}: tokens a second", samples.pop("ours"), samples, note, machine)


def measure_memory(args: Namespace, source: str) -> Measurement:
    weight_megabytes = sum(weight.nbytes for weight in LanguageModel.load(source, "cpu").model.parameters()) / 1e6
    peaks = {
        name: [measure_process(sys.executable, "-c", f"import sys; {'; '.join(lines)}", source).peak_megabytes]
        for name, lines in LOAD_PROGRAMS.items()
    }
    baseline = measure_process(sys.executable, "-c", f"{LOAD_PROGRAMS['ours'][0]}; import torch.nn").peak_megabytes
    ratio = (peaks["ours"][0] - baseline) / weight_megabytes
    note = f"our imports take {baseline:.0f} MB; loading adds {ratio:.2f}x the {weight_megabytes:.0f} MB of weights"
    name, machine = f"{source}: peak MB of a process that loads it", describe_machine("transformers")
    return Measurement("pretrained", name, peaks.pop("ours"), peaks, note, machine)


PARTS = {"generation": measure_generation, "memory": measure_memory}


def run_job(args: Namespace, results: Results) -> None:
    for source in args.models:
        for part in args.parts:
            results.add_measurement(PARTS[part](args, source))
