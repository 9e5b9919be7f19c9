"""`check_model` passes right models however they are written, and names each planted bug."""

from functools import partial
from pathlib import Path

import pytest
import reader_models
import torch

from annotated_transformer import ModelConfig, Transformer, check_model
from annotated_transformer.exercises import model_checker

RIGHT_MODELS = {
    "course": Transformer,
    "nn.Transformer": reader_models.BuiltinTransformer,
    "nn.Transformer, pre-norm": partial(reader_models.BuiltinTransformer, norm_first=True),
    "einsum, learned positions": reader_models.EinsumTransformer,
    "rotary, zero-initialized": reader_models.RotaryTransformer,
    "sequence first": reader_models.SequenceFirstTransformer,
}
RETURN, SOURCE_MASK = "return logits.log_softmax(dim=-1)", "source_mask = (src != 0)[:, None, None]\n"
EINSUM_BUGS = {  # name: (old text, new text, expected words of the diagnosis)
    "vocabulary axis second": (RETURN, "return logits.mT", "Wrong shape"),
    "last position only": (RETURN, "return logits[:, -1]", "Wrong shape"),
    "tuple": (RETURN, "return logits, memory", "Wrong shape"),
    "bare squeeze": (RETURN, "return logits.squeeze()", "Wrong shape"),
    "source vocabulary": (RETURN, "return F.pad(logits, (0, 6))", "Wrong shape"),
    "softmax": (RETURN, "return logits.softmax(dim=-1)", "returns probabilities"),
    "two softmaxes": (RETURN, "return logits.softmax(dim=-1).log_softmax(dim=-1)", "probabilities"),
    "softmax over positions": (RETURN, "return logits.log_softmax(dim=1)", "along the target axis"),
    "no causal mask": (".tril()", "", "sees the future"),
    "diagonal too high": (".tril()", ".tril(1)", "sees the future"),
    "transposed causal mask": (".tril()", ".triu()", "sees the future"),
    "no diagonal": (".tril()", ".tril(-1)", "NaN"),
    "diagonal only": (".tril()", ".tril().triu()", "ignores earlier target tokens"),
    "weak mask": ("scores.masked_fill(~mask, -torch.inf)", "(scores - 5 * ~mask)", "sees the future"),
    "softmax over queries": ("-torch.inf).softmax(dim=-1)", "-1e9).softmax(dim=-2)", "along the key axis"),
    "heads merged without a transpose": (
        '->bqhd", weights, v).flatten(2)',
        '->bhqd", weights, v).reshape(x.shape)',
        "future",
    ),
    "second shift": ("self.target(tgt) +", "self.target(F.pad(tgt, (1, -1))) +", "already shifted"),
    "no source mask": (SOURCE_MASK, "source_mask = (src >= 0)[:, None, None]\n", "Padding changes"),
    "no mask in the encoder": ("block(memory, source_mask)", "block(memory, source_mask | True)", "Padding changes"),
    "no mask in cross attention": ("(x, memory, memory_mask)", "(x, memory, memory_mask | True)", "Padding changes"),
    "first row's mask": (SOURCE_MASK, "source_mask = (src != 0)[:1, None, None]\n", "Padding changes"),
    "mean over the batch": ("self.output(x)\n", "self.output(x + 0.1 * x.mean(dim=0))\n", "affect each other"),
    "no source positions": (" + self.positions[: src.size(1)]", "", "word order in the source"),
    "no target positions": (" + self.positions[: tgt.size(1)]", "", "word order in the target"),
    "positions along the batch": ("self.positions[: src.size(1)]", "self.positions[: len(src), None]", "word order"),
    "cross attention to itself": ("(x, memory, memory_mask)", "(x, x, mask)", "source is ignored"),
    "detached memory": ("causal_mask, memory,", "causal_mask, memory.detach(),", "no gradient"),
    "unused layers": ("block in self.encoder:", "block in self.encoder[:1]:", "no gradient"),
    "frozen embedding": (
        "        self.positions = nn.P",
        "        self.source.requires_grad_(False)\n        self.positions = nn.P",
        "no gradient",
    ),
    "layers in a list": ("self.decoder = nn.ModuleList([", "self.decoder = list([", "not registered"),
    "layer built in forward": ("self.output(x)\n", "self.output(nn.LayerNorm(x.size(-1))(x))\n", "not registered"),
    "dropout always on": ("self.dropout, self.training", "self.dropout", "active in evaluation mode"),
    "large logits": ("self.output(x)\n", "self.output(x) * 20\n", "first loss"),
    "tied to a unit normal": ("self.output(x)\n", "x @ self.target.weight.T\n", "first loss"),
    "tanh on the logits": (RETURN, "return logits.tanh()", "fails to overfit"),
    "ids changed in place": (RETURN, "tgt.zero_()\n        return logits", "in place"),
    "crash": ("self.output(x)\n", "self.output(x.mT)\n", "raises RuntimeError"),
}
BUGS = {name: ("EinsumTransformer", *bug) for name, bug in EINSUM_BUGS.items()} | {
    "not batch first": ("SequenceFirstTransformer", "table(ids.T)", "table(ids.T).roll(1, 1)", "affect each other"),
    "no memory mask": ("BuiltinTransformer", '"memory_key_padding_mask": src == 0, ', "", "Padding changes"),
    "queries not rotated": ("RotaryTransformer", "self.rotate(q), self.rotate(k)", "q, k", "word order"),
    "never causal": ("RotaryTransformer", "is_causal=mask is None", "is_causal=False", "sees the future"),
}


def plant_bug(class_name, old_text, new_text):
    source, namespace = Path(reader_models.__file__).read_text(), {}
    assert source.count(old_text) == 1
    exec(source.replace(old_text, new_text), namespace)
    return namespace[class_name]


@pytest.mark.parametrize("name", RIGHT_MODELS)
def test_right_model_passes(name):
    verdict = check_model(RIGHT_MODELS[name])
    assert verdict, verdict.evidence


@pytest.mark.parametrize("name", BUGS)
def test_planted_bug_is_named(name):
    *bug, expected_words = BUGS[name]
    verdict = check_model(plant_bug(*bug))
    assert not verdict
    assert expected_words in verdict.diagnosis, verdict.evidence


def test_passing_verdict_prints_unchecked_properties(capsys):
    assert check_model(plant_bug("EinsumTransformer", "self.source(src) +", "8 * self.source(src) +"))
    output = capsys.readouterr().out
    assert "do not check scales" in output
    assert "is right" not in output


def test_instance_is_refused_with_advice():
    assert "class itself" in check_model(Transformer(ModelConfig(9, 9, 8, 8, 2, 1, 1))).summary


def test_endless_loop_times_out(monkeypatch):
    monkeypatch.setattr(model_checker, "TIMEOUT_SECONDS", 0.2)
    model = plant_bug("EinsumTransformer", RETURN, "while True:\n            logits = logits + 0")
    assert "timed out" in check_model(model).summary


def test_random_state_and_thread_count_are_restored():
    expected_state, expected_thread_count = torch.get_rng_state(), torch.get_num_threads()
    check_model(plant_bug("EinsumTransformer", RETURN, "return logits.mT"))
    assert torch.get_rng_state().equal(expected_state)
    assert torch.get_num_threads() == expected_thread_count
