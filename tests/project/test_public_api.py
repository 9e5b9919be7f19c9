"""The documented names, signatures, options and settings stay compatible.

The expectations are written out rather than read from the docs, so a rename fails here even if the docs follow it.
Add to them when the docs show something new. New optional parameters are compatible and need no change.
"""

import dataclasses
import inspect
import re
import shlex
from pkgutil import resolve_name

import pytest
from repository import PACKAGE_NAME, parse_benchmark_arguments, read_make_targets, read_settings, read_text

import annotated_transformer
from annotated_transformer import Translator, check
from annotated_transformer.cli import build_parser
from annotated_transformer.support.findings import load_findings
from annotated_transformer.support.sources import read_pairs
from annotated_transformer.training.presets import PRESETS

TOP_LEVEL_NAMES = """
    ModelConfig Transformer Translator UserError check plot_attention save_attention scaled_dot_product_attention
    sinusoidal_encoding train view_attention LanguageModel train_language_model
"""
MODULE_NAMES = {
    "analysis.attention_plots": "plot_attention",
    "analysis.attention_trials": "HEADS",
    "analysis.experiments": "run_experiment",
    "analysis.heads": "alignment_accuracy bleu_lost depth_trend distance entropy survey switched_off weight_at",
    "analysis.residual_stream": "compute_logit_lens find_nearest_tokens measure_residual_growth plot_logit_lens",
    "data.batches": "group_by_length",
    "data.tokenizer": "bpe_tokenizer",
    "data.toy": "toy_examples toy_pairs",
    "exercises.checker": "EXERCISES",
    "exercises.grading": "Exercise Stage",
    "inference.beam": "beam_search length_penalty",
    "inference.greedy": "greedy_search length_limits",
    "inference.scores": "score",
    "inference.translator": "MAX_BEAM",
    "learning.loss": "smoothed_loss",
    "learning.optimiser": "adam paper_schedule",
    "learning.step": "train_step",
    "model.attention": "scaled_dot_product_attention",
    "model.embeddings": "Embedding sinusoidal_encoding",
    "model.layers": "DecoderLayer EncoderLayer FeedForward Residual Residual.add",
    "model.masks": "causal_mask",
    "model.multi_head": "MultiHeadAttention",
    "model.transformer": "Decoder Encoder Transformer Transformer.project",
    "runtime.files": "FORMAT",
    "support.export": "export",
    "support.findings": "load_findings",
    "support.model_folder": "load_model save_model",
    "support.sources": "read_pairs read_training",
    "training.presets": "PAPER",
    "training.run": "Trainer.use_average train",
}

# Keys are "module:name". A default is compared only where the expectation gives one.
SIGNATURES = {
    ":train": (
        "data=None, out=None, *, preset=None, valid=None, columns=None, init=None, resume=False, quiet=False, "
        "bar=True, **settings"
    ),
    ":Translator.load": "folder=None, device=None",
    ":Translator.translate": "self, text, beam_size=4, alpha=0.6",
    ":Translator.attention": "self, text, translation=None, beam_size=4",
    ":Translator.save": "self, folder",
    ":plot_attention": "maps, kind='cross', layer=None, head=None, *, words=False, lines=False",
    ":save_attention": "maps, path, kind='cross', layer=None, head=None, *, words=False, lines=False",
    ":view_attention": "maps, kind='cross', layer=None, head=None, *, words=False",
    ":check": "function, exercise=None, *, explain=True",
    ":ModelConfig": (
        "src_vocab_size, tgt_vocab_size, d_model=512, d_ff=2048, heads=8, encoder_layers=6, decoder_layers=6, "
        "dropout=0.1, pre_norm=False, tie_weights=True"
    ),
    ":scaled_dot_product_attention": "q, k, v, mask=None",
    ":sinusoidal_encoding": "length, d_model",
    ".analysis.heads:survey": "sample, kind, measure",
    ".analysis.heads:depth_trend": "values",
    ".analysis.heads:alignment_accuracy": "sample, examples",
    ".analysis.heads:bleu_lost": "translator, sources, references, kind",
    ".analysis.heads:switched_off": "model, kind, layer, head",
    ".support.findings:load_findings": "name",
}
# Functions that the docs show only in calls: the number of positional arguments, and the keywords.
CALLS = [
    (":Transformer", 1, ""),
    (":Transformer.forward", 3, ""),
    (".analysis.experiments:run_experiment", 1, ""),
    (".analysis.experiments:run_experiment", 1, "data src tgt seeds steps rates"),
    (".analysis.heads:distance", 1, ""),
    (".analysis.heads:entropy", 1, ""),
    (".analysis.heads:weight_at", 1, "offset"),
    (".data.toy:toy_examples", 1, ""),
    (".data.toy:toy_pairs", 1, ""),
    (".support.export:export", 3, ""),
    (".support.findings:load_findings", 2, ""),
    (".support.model_folder:load_model", 1, ""),
    (".support.model_folder:save_model", 3, "dtype"),
    (".support.sources:read_pairs", 1, "src tgt"),
    (".support.sources:read_training", 1, ""),
]

# Each command with its required arguments, and the options that it accepts.
COMMAND_OPTIONS = {
    "train": (
        "--data a.tsv, --valid b.tsv, --preset toy, --out run, --minutes 0.5, --epochs 2, --steps 2, --seed 1, "
        "--set dropout=0.2 pre_norm=true, --resume, --init run, --device cuda:1, --src de, --tgt en, --columns 3"
    ),
    "translate": "first second, --model run, --device cpu, --beam 1",
    "evaluate --data a.tsv": "--model run, --device mps, --beam 64, --columns 3, --json, --split train, --split valid",
    "attention text --out map.png": (
        "--model run, --device auto, --kind encoder, --kind decoder, --layer 1, --head 2, --head mean, --words, "
        "--lines, --translation texte"
    ),
    "corpus a.tsv": "--src de, --tgt en, --columns 3, --preset toy, --set seed=1, --split valid, --split test, --dump",
    "export --format ctranslate2 --out exported": "--model run, --format transformers",
    "experiments": (
        "warmup heads, --data toy, --out run, --seeds 1, --steps 2, --jobs 9, --src de, --tgt en, --columns 3"
    ),
}
OPTION_DEFAULTS = [
    ("translate", "--beam 4"),
    ("evaluate --data a.tsv", "--beam 4"),
    ("evaluate --data a.tsv", "--split test"),
    ("attention text --out map.png", "--kind cross"),
    ("corpus a.tsv", "--preset small"),
    ("corpus a.tsv", "--split train"),
]
BENCHMARK_COMMANDS = [
    "steps --docs trial",
    "quality --data tatoeba --src fr --tgt en --pairs 2000 --minutes 1 --keep run",
    "translate --model run",
    "features --model run --parts start lines",
    "race --arms ours marian --seconds 60 --cap 600 --tune --set learning_rate=0.002",
    "report",
]

BOOKS_SETTINGS = {
    "src": "en",
    "tgt": "fr",
    "tokenizer": "word",
    "joint_vocabulary": False,
    "vocab_size": None,
    "min_frequency": 2,
    "max_tokens": 350,
    "augment": 0,
    "d_model": 512,
    "d_ff": 2048,
    "heads": 8,
    "encoder_layers": 6,
    "decoder_layers": 6,
    "dropout": 0.1,
    "pre_norm": False,
    "tie_weights": False,
    "batch_sentences": 64,
    "batch_tokens": None,
    "label_smoothing": 0.1,
    "optimiser": "adam",
    "schedule": "paper",
    "learning_rate": 1,
    "warmup_steps": 4000,
    "muon_ratio": 4,
    "weight_decay": 0.05,
    "seed": 0,
    "minutes": None,
    "epochs": 20,
    "steps": None,
    "validations": None,
    "average": 1,
    "checkpoint_minutes": 5,
    "device": "auto",
    "precision": "auto",
    "micro_batch_tokens": 8192,
    "workers": None,
    "compile": False,
}
SETTING_CHOICES = {
    "tokenizer": "word bpe",
    "optimiser": "adam muon",
    "schedule": "paper linear",
    "precision": "fp32 bf16 fp16",
}
PRESET_BUDGETS = [("toy", "epochs", 6), ("small", "minutes", 10), ("books", "epochs", 20), ("paper", "steps", 100_000)]
EXERCISE_NAMES = """
    my_attention my_multi_head my_positions my_causal_mask my_padding_mask my_layer_norm my_add_and_norm my_load
    my_split my_read_table my_pair_lines my_known_words my_detokenise my_batch my_smoothed_loss my_schedule
    my_accumulate my_resume my_cached_step my_beam_search my_bleu my_translate_lines my_orthogonalise my_draw
    my_mean_map
"""
EXPERIMENT_NAMES = """
    residuals initialisation warmup positions scaling heads smoothing mask recurrence vocabulary beams optimiser
"""


def parse_command(command_line):
    return build_parser().parse_args(shlex.split(command_line))


@pytest.mark.parametrize("name", TOP_LEVEL_NAMES.split())
def test_top_level_name_is_exported(name):
    assert name in annotated_transformer.__all__
    assert getattr(annotated_transformer, name).__name__ == name


@pytest.mark.parametrize(
    ("module", "name"), [(module, name) for module, names in MODULE_NAMES.items() for name in names.split()]
)
def test_name_is_defined_at_its_import_path(module, name):
    assert resolve_name(f"{PACKAGE_NAME}.{module}:{name}") is not None
    assert name.split(".")[0] in resolve_name(f"{PACKAGE_NAME}.{module}").__all__


@pytest.mark.parametrize(("path", "parameter_list"), SIGNATURES.items(), ids=list(SIGNATURES))
def test_signature_keeps_parameter_names_order_kinds_and_defaults(path, parameter_list):
    signature = inspect.signature(resolve_name(PACKAGE_NAME + path))
    expected_parameters = inspect.signature(eval(f"lambda {parameter_list}: None")).parameters
    for index, expected in enumerate(expected_parameters.values()):
        if expected.kind is expected.VAR_KEYWORD:
            assert list(signature.parameters.values())[-1].kind is expected.kind
            continue
        actual = signature.parameters[expected.name]
        assert actual.kind is expected.kind
        if expected.kind is expected.POSITIONAL_OR_KEYWORD:
            assert list(signature.parameters).index(expected.name) == index
        if expected.default is not expected.empty:
            assert actual.default == expected.default
    signature.bind(**expected_parameters)  # raises TypeError if a new parameter is required


@pytest.mark.parametrize(("path", "positional_count", "keywords"), CALLS)
def test_function_accepts_documented_call(path, positional_count, keywords):
    signature = inspect.signature(resolve_name(PACKAGE_NAME + path))
    bound = signature.bind(*range(positional_count), **dict.fromkeys(keywords.split()))
    assert len(bound.args) >= positional_count


@pytest.mark.parametrize(
    ("create_result", "attributes"),
    [
        (lambda: Translator.load(device="cpu"), "model"),
        (
            lambda: Translator.load(device="cpu").attention("I am cold."),
            "encoder decoder cross source_tokens target_tokens translation",
        ),
        (lambda: check(lambda length: None, "my_causal_mask"), "summary diagnosis evidence"),
        (lambda: read_pairs("toy", split="test"), "sources targets empty notes"),
        (lambda: load_findings("heads"), "rates"),
        (lambda: resolve_name(f"{PACKAGE_NAME}.data.toy:toy_examples")("test")[0], "source target"),
    ],
    ids=["translator", "attention_maps", "verdict", "pairs", "findings", "example"],
)
def test_result_has_documented_attributes(create_result, attributes):
    assert set(attributes.split()) <= set(dir(create_result()))


@pytest.mark.parametrize(
    ("command", "option"),
    [(command, option.strip()) for command, options in COMMAND_OPTIONS.items() for option in options.split(",")],
)
def test_command_accepts_option(command, option):
    assert parse_command(f"{command} {option}") != parse_command(command)


@pytest.mark.parametrize(("command", "option"), OPTION_DEFAULTS)
def test_option_default(command, option):
    assert parse_command(f"{command} {option}") == parse_command(command)


@pytest.mark.parametrize("command", BENCHMARK_COMMANDS)
def test_benchmark_job_accepts_options(command):
    assert parse_benchmark_arguments(command.split())


@pytest.mark.parametrize(("name", "expected_default"), BOOKS_SETTINGS.items())
def test_setting_default_in_books_preset(name, expected_default):
    assert dataclasses.asdict(PRESETS["books"])[name] == expected_default


@pytest.mark.parametrize(
    ("name", "value"), [(name, value) for name, values in SETTING_CHOICES.items() for value in values.split()]
)
def test_setting_accepts_choice(name, value):
    assert getattr(dataclasses.replace(PRESETS["paper"], **{name: value}), name) == value


@pytest.mark.parametrize(("preset", "unit", "expected_budget"), PRESET_BUDGETS)
def test_preset_budget(preset, unit, expected_budget):
    assert getattr(PRESETS[preset], unit) == expected_budget


def test_exercise_names_are_registered():
    assert set(EXERCISE_NAMES.split()) <= set(resolve_name(f"{PACKAGE_NAME}.exercises.checker:EXERCISES"))


@pytest.mark.parametrize("name", EXPERIMENT_NAMES.split())
def test_experiment_has_bundled_results(name):
    assert load_findings(name).rates


@pytest.mark.parametrize("extra", ["lab", "test", "ctranslate2", "transformers", "bench"])
def test_extra_is_defined(extra):
    assert read_settings()[f"{extra}_requirements"]


@pytest.mark.parametrize("target", ["demo", "lab", "test", "docs", "bench", ".venv/peers", ".venv-joey/installed"])
def test_make_target_is_defined(target):
    assert target in read_make_targets()


@pytest.mark.parametrize("argument", ["TORCH_INDEX", "EXTRAS", "TOOLS", "BASE"])
def test_docker_build_argument_is_defined(argument):
    assert argument in re.findall(r"^ARG (\w+)", read_text("Dockerfile"), re.MULTILINE)
