"""Sentences translated a second with the same weights, against Transformers and, on a CPU, CTranslate2."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoModelForSeq2SeqLM

from annotated_transformer.corpus.pairs import Pairs
from annotated_transformer.inference.scores import score_bleu
from annotated_transformer.inference.translator import Translator
from annotated_transformer.runtime.threads import get_thread_count, limit_threads
from annotated_transformer.support.export import FORMATS, export
from annotated_transformer.support.model_folder import TOKENIZER_FILES
from benchmarks.corpora import read_split
from benchmarks.peers import ATTENTION_KERNELS, generate
from benchmarks.results import Measurement, Results, describe_machine
from benchmarks.timing import find_fastest_settings, format_settings, measure_throughputs

TRANSFORMERS, CTRANSLATE2 = "Transformers `generate`", "CTranslate2 fp32"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--model", metavar="DIR", help="default: the bundled model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--sentences", type=int, help="the number of test sentences in the batch (default: all)")
    parser.add_argument("--singles", type=int, default=20, help="the number of sentences translated one at a time")


class ExportedPeers:
    """Transformers and CTranslate2, loaded from exports of `translator` in each precision and thread layout."""

    def __init__(self, translator: Translator) -> None:
        thread_count, device = get_thread_count(), next(translator.model.parameters()).device
        self.format_names = FORMATS if device.type == "cpu" else ("transformers",)
        # CTranslate2 shares OpenMP with PyTorch and changes its thread count; `limit_threads` restores it.
        with TemporaryDirectory() as directory_name, limit_threads(thread_count):
            directory = Path(directory_name)
            for format_name in self.format_names:
                export(translator, format_name, directory / format_name)
            file_names = TOKENIZER_FILES[: len(translator.languages.tokenizers)]
            self.tokenizers = [Tokenizer.from_file(str(directory / self.format_names[0] / name)) for name in file_names]
            model = deepcopy(AutoModelForSeq2SeqLM.from_pretrained(directory / "transformers")).to(device)
            self.models = {"fp32": model, "bf16": deepcopy(model).bfloat16()}
            if device.type != "cpu":
                return
            import ctranslate2

            load_engine = partial(ctranslate2.Translator, str(directory / "ctranslate2"), compute_type="float32")
            self.engines = {
                f"{inter_threads}x{intra_threads}": load_engine(
                    inter_threads=inter_threads, intra_threads=intra_threads
                )
                for inter_threads, intra_threads in [(thread_count, 1), (1, thread_count), (1, 1)]
            }

    def run_transformers(
        self, texts: list[str], beam_size: int, precision: str, attention: str, **options: int
    ) -> list[str]:
        model = self.models[precision]
        if model.config._attn_implementation != attention:
            model.set_attn_implementation(attention)
        return generate(model, self.tokenizers[0], self.tokenizers[-1], texts, beam_size, **options)

    def run_ctranslate2(self, texts: list[str], beam_size: int, threads: str, batch_size: int = 0) -> list[str]:
        tokens = [encoding.tokens for encoding in self.tokenizers[0].encode_batch(texts)]
        max_length = 2 * max(map(len, tokens)) + 10
        outputs = self.engines[threads].translate_batch(
            tokens, beam_size=beam_size, max_batch_size=batch_size, max_decoding_length=max_length
        )
        return ["".join(output.hypotheses[0]).replace("▁", " ").strip() for output in outputs]


def measure_translation(
    translator: Translator, peers: ExportedPeers, test_pairs: Pairs, beam_size: int, is_batched: bool, repeat_count: int
) -> Measurement:
    batches = [test_pairs.sources] if is_batched else [[text] for text in test_pairs.sources]
    thread_counts = sorted({get_thread_count(), 1}, reverse=True)
    translations: dict[str, list[str]] = {}
    backends: dict[str, Callable[..., list[str]]] = {
        "ours": translator.translate,
        TRANSFORMERS: peers.run_transformers,
    }

    def translate_batches(name: str, torch_threads: int = thread_counts[0], **settings: Any) -> None:
        with limit_threads(torch_threads):
            translations[name] = [text for batch in batches for text in backends[name](batch, beam_size, **settings)]

    choices: dict[str, dict[str, list[Any]]] = {
        "ours": {},
        TRANSFORMERS: {"precision": list(peers.models), "attention": ATTENTION_KERNELS},
    }
    if is_cpu := "ctranslate2" in peers.format_names:
        backends[CTRANSLATE2], choices[CTRANSLATE2] = peers.run_ctranslate2, {"threads": list(peers.engines)}
    for name, backend in backends.items():  # warm-up
        backend(test_pairs.sources[:8], beam_size, **{setting: values[0] for setting, values in choices[name].items()})
    if not is_cpu:
        choices[TRANSFORMERS]["batch_size"] = [1024, 512, 2048, 256] if is_batched else [1]
    elif is_batched:
        batch_sizes = [128, 256, 64, 512] if beam_size == 1 else [64, 128, 32]
        choices[TRANSFORMERS] |= {"worker_count": thread_counts, "batch_size": batch_sizes}
        choices[CTRANSLATE2]["batch_size"] = [64, 16, 32, 128, 256]
    else:  # PyTorch's threads wake slowly in a process with CTranslate2, so both PyTorch backends also try one thread
        choices["ours"]["torch_threads"] = choices[TRANSFORMERS]["torch_threads"] = thread_counts[::-1]
    best_settings = {
        name: find_fastest_settings(partial(translate_batches, name), choices[name], warm_up=not is_cpu)
        for name in backends
    }
    calls = {name: partial(translate_batches, name, **best_settings[name]) for name in backends}
    throughputs = measure_throughputs(calls, len(test_pairs), repeat_count)

    language = translator.languages.tgt
    bleu_scores = [score_bleu(translations[name], test_pairs.targets, language)[0].score for name in backends]
    notes = [
        f"{len(test_pairs):,} sentences",
        "BLEU " + ", ".join(f"{bleu:.1f}" for bleu in bleu_scores),
        *(f"{name.split()[0]}: {format_settings(best_settings[name])}" for name in backends if name != "ours"),
    ]
    name = f"{'A batch' if is_batched else 'One at a time'}, {'greedy' if beam_size == 1 else f'beam {beam_size}'}"
    parameter_count = sum(parameter.numel() for parameter in translator.model.parameters())
    machine = f"{describe_machine(*peers.format_names)}; {parameter_count:,} parameters"
    own_throughputs = throughputs.pop("ours")
    return Measurement(
        "translate" if is_cpu else "gpu_translate", name, own_throughputs, throughputs, "; ".join(notes), machine
    )


def run_job(args: Namespace, results: Results) -> None:
    translator = Translator.load(args.model, args.device)
    args.src, args.tgt = translator.languages.src, translator.languages.tgt
    peers = ExportedPeers(translator)
    for is_batched, sentence_count in ((True, args.sentences), (False, args.singles)):
        test_pairs = read_split(args, "test", sentence_count)
        for beam_size in (1, 4):
            results.add_measurement(
                measure_translation(translator, peers, test_pairs, beam_size, is_batched, args.repeats)
            )
