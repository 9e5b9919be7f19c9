"""Mutation tests: an edit to a chapter's source changes the result of `train` and `translate` on every fast path."""

import inspect
import json
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import cache
from itertools import islice, product
from pathlib import Path
from types import CodeType

import pytest
import torch
from tiny import read_weights, skip_learning_curves, train_tiny  # noqa: F401

from annotated_transformer import Translator
from annotated_transformer.inference.beam import length_penalty
from annotated_transformer.learning.loss import smoothed_loss
from annotated_transformer.learning.optimiser import linear_schedule, paper_schedule
from annotated_transformer.model.attention import scaled_dot_product_attention
from annotated_transformer.model.embeddings import PositionalEncoding, sinusoidal_encoding
from annotated_transformer.model.layers import FeedForward, Residual
from annotated_transformer.model.masks import causal_mask, padding_mask
from annotated_transformer.model.multi_head import MultiHeadAttention
from annotated_transformer.model.transformer import Transformer

ROOT = Path(__file__).parents[1]

# Each mutation is (function, original source text, replacement source text).
MODEL_MUTATIONS = {
    "attention": (scaled_dot_product_attention, "math.sqrt(", "-math.sqrt("),
    "multi_head": (MultiHeadAttention.forward, "self.w_v(context)", "self.w_v(context / 4)"),
    "position_table": (sinusoidal_encoding, "10_000", "2"),
    "position_addition": (PositionalEncoding.forward, "return x + ", "return x - "),
    "padding_mask": (padding_mask, "ids != PAD", "ids % 2 == 1"),
    "causal_mask": (causal_mask, ".tril()", ".tril().triu()"),
    "feed_forward": (FeedForward.forward, ".relu()", ".relu() / 4"),
    "norm": (Residual.__init__, "nn.LayerNorm(d_model)", "nn.LayerNorm(d_model, eps=1e4)"),
}
MUTATIONS = MODEL_MUTATIONS | {
    "loss": (smoothed_loss, "(1 - smoothing)", "(0.2 - smoothing)"),
    "paper_schedule": (paper_schedule, "return ", "return 0.5 * "),
    "linear_schedule": (linear_schedule, "return ", "return 0.5 * "),
    "length_penalty": (length_penalty, "** alpha", "** (10 * alpha)"),
}


def iterate_code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code_objects(constant)


@contextmanager
def apply_mutation(name):
    """Recompile the function from its edited module source. Every existing reference then runs the edited code."""
    function, original_text, replacement_text = MUTATIONS[name]
    source = inspect.getsource(function)
    assert source.count(original_text) == 1, f"{original_text!r} must occur once in {function.__qualname__}"
    module = inspect.getmodule(function)
    edited_source = inspect.getsource(module).replace(source, source.replace(original_text, replacement_text))
    code_objects = iterate_code_objects(compile(edited_source, module.__file__, "exec"))
    (edited_code,) = (code for code in code_objects if code.co_qualname == function.__qualname__)
    original_code, function.__code__ = function.__code__, edited_code
    try:
        yield
    finally:
        function.__code__ = original_code


RECIPES = {
    "adam": {"optimiser": "adam", "schedule": "paper", "pre_norm": False},
    "muon": {"optimiser": "muon", "schedule": "linear", "learning_rate": 0.003, "pre_norm": True},
    "adam_linear": {"optimiser": "adam", "schedule": "linear", "learning_rate": 0.003},
    "muon_paper": {"optimiser": "muon", "schedule": "paper"},
}
TRAINING_CASES = [
    *((name, recipe) for name in [*MODEL_MUTATIONS, "loss"] for recipe in ("adam", "muon")),
    *((f"{settings['schedule']}_schedule", recipe) for recipe, settings in RECIPES.items()),
]


@pytest.fixture(scope="module")
def train_weights(tmp_path_factory):
    """A function from a recipe to the weights after three steps on the CPU's default path, as one flat tensor."""

    def train_recipe(recipe):
        directory = tmp_path_factory.mktemp("run")
        train_tiny(directory, steps=3, validations=1, workers=2, precision="auto", **RECIPES[recipe])
        return torch.cat([tensor.flatten() for tensor in read_weights(directory).values()])

    return train_recipe


@pytest.fixture(scope="module")
def get_baseline_weights(train_weights):
    return cache(train_weights)


@pytest.mark.parametrize("recipe", RECIPES)
def test_training_without_mutation_is_deterministic(train_weights, get_baseline_weights, recipe):
    assert torch.equal(train_weights(recipe), get_baseline_weights(recipe))


@pytest.mark.parametrize(("name", "recipe"), TRAINING_CASES)
def test_mutation_changes_trained_weights(train_weights, get_baseline_weights, name, recipe):
    baseline_weights = get_baseline_weights(recipe)
    with apply_mutation(name):
        mutated_weights = train_weights(recipe)
    assert not torch.equal(mutated_weights, baseline_weights)


# Enough words for the blockwise top-k, and enough sentences for the oneDNN kernel and for two worker threads.
WORDS = ["".join(letters) for letters in product("abcdefghijklmnopqrst", repeat=2)]
SENTENCES = [" ".join(words) for length in (2, 3) for words in product(WORDS[:6], repeat=length)]
TRANSLATION_CASES = [*((name, beam_size) for name in MODEL_MUTATIONS for beam_size in (1, 4)), ("length_penalty", 4)]


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """A model that has partly learned to copy `SENTENCES`, so that its outputs are short and depend on every layer."""
    directory, pairs = (
        tmp_path_factory.mktemp("run"),
        [(text, text) for text in [*SENTENCES, " ".join(WORDS[:200]), " ".join(WORDS[200:])]],
    )
    settings = {"steps": 80, "batch_sentences": 32, "min_frequency": 1, "dropout": 0.0, "workers": 1, "validations": 1}
    train_tiny(directory, pairs, valid=[("aa ab ac ad", "aa ab ac ad")], **settings)
    translator = Translator.load(directory, device="cpu")
    assert translator.model.config.tgt_vocab_size > len(WORDS)
    return translator


@pytest.fixture(scope="module")
def get_baseline_translations(baseline):
    return cache(lambda beam_size: baseline.translate(SENTENCES, beam_size))


@pytest.fixture(scope="module", params=TRANSLATION_CASES, ids=lambda case: f"{case[0]}-beam{case[1]}")
def changed_translations(request, baseline, get_baseline_translations, tmp_path_factory):
    """Up to three sentences whose translation in a batch changes under a mutation, translated in each way."""
    name, beam_size = request.param
    baseline_translations, directory = get_baseline_translations(beam_size), tmp_path_factory.mktemp("model")
    with apply_mutation(name):
        model = Transformer(baseline.model.config)  # built, saved and loaded under the edited code
        model.load_state_dict(baseline.model.state_dict())
        Translator(model.eval(), baseline.languages).save(directory)
        translator = Translator.load(directory, device="cpu")
        translations = translator.translate(SENTENCES, beam_size)
        indices = list(
            islice((index for index, text in enumerate(translations) if text != baseline_translations[index]), 3)
        )
        single_translations = [translator.translate(SENTENCES[index], beam_size) for index in indices]
    return {
        "batch": [translations[index] for index in indices],
        "alone": single_translations,
        "baseline_alone": [baseline.translate(SENTENCES[index], beam_size) for index in indices],
    }


def test_mutation_changes_batch_translations(changed_translations):
    assert changed_translations["batch"]


def test_mutation_changes_single_translations(changed_translations):
    assert changed_translations["alone"] != changed_translations["baseline_alone"]


def test_mutation_has_same_effect_alone_and_in_batch(changed_translations):
    assert changed_translations["alone"] == changed_translations["batch"]


def test_batch_is_large_enough_for_fast_paths(baseline):
    calls = set()
    with baseline.model.projection.register_forward_hook(
        lambda module, inputs, logits: calls.add((threading.get_ident(), logits.numel()))
    ):
        baseline.translate(SENTENCES, beam_size=1)
    thread_ids, logit_counts = zip(*calls)
    assert threading.get_ident() not in thread_ids
    assert max(logit_counts) >= 50_000  # the threshold of `select_top_k`


def test_exported_notebook_edit_stops_training(tmp_path):
    shutil.copytree(ROOT / "annotated_transformer", tmp_path / "annotated_transformer")
    (tmp_path / "nbs").mkdir()
    for name in ("settings.ini", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    notebook_path = "nbs/10_label_smoothing.ipynb"  # the only notebook in the copy, since exporting all is slow
    notebook = json.loads((ROOT / notebook_path).read_bytes())
    (lines,) = (cell["source"] for cell in notebook["cells"] if "\ndef smoothed_loss(" in "".join(cell["source"]))
    signature_index = next(index for index, line in enumerate(lines) if line.startswith("def smoothed_loss("))
    lines.insert(signature_index + 1, '    raise RuntimeError("edited in chapter 10")\n')
    (tmp_path / notebook_path).write_text(json.dumps(notebook), encoding="utf-8")

    subprocess.run([shutil.which("nbdev_export", path=Path(sys.executable).parent)], cwd=tmp_path, check=True)
    arguments = [sys.executable, "-m", "annotated_transformer", "train", "--preset", "toy", "--steps", "1"]
    process = subprocess.run([*arguments, "--out", "run"], cwd=tmp_path, capture_output=True, encoding="utf-8")

    assert process.returncode == 1
    assert process.stderr.splitlines()[-1] == "RuntimeError: edited in chapter 10"
    assert "in train_step" in process.stderr  # and not only in validation
