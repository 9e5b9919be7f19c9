"""Properties of the assembled model. The comparison with PyTorch's own layers is in nbs/06_transformer.ipynb."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from annotated_transformer.errors import UserError
from annotated_transformer.model.masks import PAD, causal_mask, padding_mask
from annotated_transformer.model.transformer import ModelConfig, Transformer, compute_attention_weights

CONFIG = ModelConfig(23, 29, d_model=16, d_ff=24, heads=4, encoder_layers=2, decoder_layers=3, dropout=0.0)
# Batch, heads and length are all 4, so a mask on the wrong axis would broadcast without an error.
SRC = torch.tensor([[5, 6, 7, 8], [9, 10, 11, 0], [12, 13, 0, 0], [14, 0, 0, 0]])
TGT = torch.tensor([[1, 4, 0, 0], [1, 5, 6, 7], [1, 0, 0, 0], [1, 8, 9, 0]])
PADDING_ONLY_SRC = torch.tensor([[5, 6], [PAD, PAD]])

all_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)


class ConcatenatingKVCache:
    def __init__(self):
        self.keys, self.values = [], []

    def update(self, k, v):
        self.keys.append(k)
        self.values.append(v)
        return torch.cat(self.keys, dim=2), torch.cat(self.values, dim=2)


@pytest.fixture(params=[False, True], ids=["post-norm", "pre-norm"])
def build_model(request):
    def build_model(**overrides):
        torch.manual_seed(0)
        return Transformer(replace(CONFIG, pre_norm=request.param, **overrides))

    return build_model


@pytest.fixture(scope="module")
def rotary_answer():
    """The names defined by running the answer to chapter 28's exercise, including its assertions."""
    notebook = json.loads((Path(__file__).parents[2] / "nbs/28_then_and_now.ipynb").read_text(encoding="utf-8"))
    sources = ["".join(cell["source"]) for cell in notebook["cells"]]
    imports = next(source for source in sources if "import torch" in source)
    exercise = next(source for source in sources if "class RotaryAttention" in source)
    namespace = {}
    torch.manual_seed(0)
    exec("\n".join([imports, *re.findall(r"```python\n(.*?)```", exercise, re.DOTALL)]), namespace)
    return namespace


def decode_incrementally(model, src, hypotheses):
    """Decode the (beam, length) `hypotheses` of one source a step at a time, interleaved in one KV cache."""
    beam_size, length = hypotheses.shape
    key_indices = torch.arange(beam_size * length)
    positions, beam_mask = key_indices // beam_size, key_indices % beam_size == torch.arange(beam_size)[:, None]
    caches = [(ConcatenatingKVCache(), ConcatenatingKVCache()) for _ in model.decoder.layers]
    memory, states = model.encode(src), []
    for step, tokens in enumerate(hypotheses.T, start=1):
        keys = slice(step * beam_size)
        states.append(
            model.decode(tokens[None], memory, padding_mask(src), beam_mask[:, keys], caches, positions[keys])
        )
        memory = memory[:, :0]
    return model.project(torch.cat(states).transpose(0, 1))


def test_batched_output_matches_unbatched_output(build_model):
    model = build_model()
    for src, tgt, log_probs in zip(SRC, TGT, model(SRC, TGT)):
        expected_log_probs = model(src[src != PAD][None], tgt[tgt != PAD][None])[0]
        assert_close(log_probs[tgt != PAD], expected_log_probs)


def test_target_token_does_not_affect_earlier_predictions(build_model):
    model = build_model()
    original, changed = (model(SRC[:1], torch.tensor([[1, 4, 5, token, 7, 8]]))[0] for token in (6, 20))
    assert torch.equal(original[:3], changed[:3])


def test_target_token_affects_its_own_and_later_predictions(build_model):
    model = build_model()
    original, changed = (model(SRC[:1], torch.tensor([[1, 4, 5, token, 7, 8]]))[0] for token in (6, 20))
    assert ((original[3:] - changed[3:]).abs().amax(dim=-1) > 1e-4).all()


def test_first_prediction_depends_on_source_order(build_model):
    model = build_model()
    assert (model(SRC[:1], TGT[:1, :1]) - model(SRC[:1].flip(1), TGT[:1, :1])).abs().max() > 1e-4


@pytest.mark.parametrize(
    ("dropout", "training", "expected_equal"), [(0.0, True, True), (0.3, False, True), (0.3, True, False)]
)
def test_repeated_passes_differ_only_with_active_dropout(build_model, dropout, training, expected_equal):
    model = build_model(dropout=dropout).train(training)
    assert torch.equal(model(SRC, TGT), model(SRC, TGT)) == expected_equal


def test_odd_d_model_gives_normalized_probabilities(build_model):
    assert_close(build_model(d_model=9, heads=3)(SRC, TGT).exp().sum(dim=-1), torch.ones(4, 4))


def test_odd_d_model_gives_finite_gradients(build_model):
    model = build_model(d_model=9, heads=3)
    model(SRC, TGT)[..., 3].sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_indivisible_d_model_error_names_both_values(build_model):
    with pytest.raises(UserError, match="d_model=10 and heads=3"):
        build_model(d_model=10, heads=3)


@pytest.mark.parametrize("name", ["src_vocab_size", "d_model", "heads", "decoder_layers", "max_positions"])
def test_zero_size_error_names_field_and_value(name):
    with pytest.raises(UserError, match=f"{name} must be at least 1, got 0"):
        replace(CONFIG, **{name: 0})


@all_dtypes
def test_log_probs_are_float32_for_any_parameter_dtype(build_model, dtype):
    assert build_model().to(dtype)(SRC, TGT).dtype == torch.float32


@all_dtypes
def test_padding_only_source_gives_finite_log_probs(build_model, dtype):
    assert build_model().to(dtype)(PADDING_ONLY_SRC, TGT[:2]).isfinite().all()


@all_dtypes
def test_padding_only_source_gives_finite_gradients(build_model, dtype):
    model = build_model().to(dtype)
    model(PADDING_ONLY_SRC, TGT[:2])[..., 3].mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def reload_model(model):
    loaded_model = Transformer(model.config)
    loaded_model.load_state_dict({name: tensor.clone() for name, tensor in model.state_dict().items()})
    return loaded_model


@pytest.mark.parametrize(
    ("tie_weights", "src_vocab_size", "expected_tied"),
    [(True, 29, [True, True]), (True, 23, [True, False]), (False, 29, [False, False])],
)
def test_reload_preserves_weight_tying(build_model, tie_weights, src_vocab_size, expected_tied):
    model = reload_model(build_model(tie_weights=tie_weights, src_vocab_size=src_vocab_size))
    shared_weight = model.tgt_embedding.tokens.weight
    assert [
        module.weight is shared_weight for module in (model.projection, model.src_embedding.tokens)
    ] == expected_tied


@pytest.mark.parametrize(("tie_weights", "src_vocab_size"), [(True, 29), (True, 23), (False, 29)])
def test_reload_preserves_output(build_model, tie_weights, src_vocab_size):
    model = build_model(tie_weights=tie_weights, src_vocab_size=src_vocab_size)
    assert torch.equal(reload_model(model)(SRC, TGT), model(SRC, TGT))


def test_parameter_names_and_order_match_saved_format(build_model):
    """Weights are saved by name, and optimizer state by index in this order."""
    model = build_model(encoder_layers=1, decoder_layers=1, tie_weights=False)
    self_attention = [f"self_attention.{name}" for name in ("w_q", "w_k", "w_v", "w_o")]
    cross_attention = [f"cross_attention.{name}" for name in ("w_q", "w_k", "w_v", "w_o")]
    feed_forward = ["feed_forward.w_1", "feed_forward.w_2"]
    encoder_layer = [*self_attention, *feed_forward, "self_residual.norm", "feed_residual.norm"]
    decoder_norms = ["self_residual.norm", "cross_residual.norm", "feed_residual.norm"]
    decoder_layer = [*self_attention, *cross_attention, *feed_forward, *decoder_norms]
    expected_names = ["src_embedding.tokens.weight", "tgt_embedding.tokens.weight"]
    for stack, layer in [("encoder", encoder_layer), ("decoder", decoder_layer)]:
        modules = [f"layers.0.{name}" for name in layer] + (["norm"] if model.config.pre_norm else [])
        expected_names += [f"{stack}.{module}.{kind}" for module in modules for kind in ("weight", "bias")]
    assert [name for name, _ in model.named_parameters()] == [*expected_names, "projection.weight"]


def test_state_dict_holds_only_parameters(build_model):
    model = build_model()
    assert list(model.state_dict()) == [name for name, _ in model.named_parameters(remove_duplicate=False)]


def test_matrices_are_initialized_xavier_uniform(build_model):
    for module in build_model().modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            expected_bound = math.sqrt(6 / sum(module.weight.shape))
            assert 0.9 * expected_bound < module.weight.abs().max() <= expected_bound


def test_layer_norm_gains_are_initialized_to_one(build_model):
    gains = [module.weight for module in build_model().modules() if isinstance(module, nn.LayerNorm)]
    assert (torch.cat(gains) == 1).all()


def test_biases_are_initialized_to_zero(build_model):
    biases = [module.bias for module in build_model().modules() if getattr(module, "bias", None) is not None]
    assert not torch.cat(biases).any()


class TestAttentionWeights:
    src, tgt = torch.tensor([[5, 6, 7, 8, 9, 0, 0]]), torch.tensor([[1, 4, 5, 6, 7]])

    @pytest.fixture
    def all_weights(self, build_model):
        return compute_attention_weights(build_model(), self.src, self.tgt)

    def test_axes_are_batch_layer_head_query_key(self, all_weights):
        assert [weights.shape for weights in all_weights] == [(1, 2, 4, 7, 7), (1, 3, 4, 5, 5), (1, 3, 4, 5, 7)]

    def test_weights_are_positive_exactly_where_unmasked(self, all_weights):
        for weights, mask in zip(all_weights, [padding_mask(self.src), causal_mask(5), padding_mask(self.src)]):
            assert torch.equal(weights > 0, mask.expand_as(weights))

    def test_rows_sum_to_one(self, all_weights):
        for weights in all_weights:
            assert_close(weights.sum(dim=-1), torch.ones(weights.shape[:-1]))


def test_calling_the_stacks_directly_matches_forward(build_model):
    model, src_mask = build_model(), padding_mask(SRC)
    memory, _ = model.encoder(model.src_embedding(SRC), src_mask)
    states, _, _ = model.decoder(model.tgt_embedding(TGT), memory, causal_mask(4), src_mask)
    assert_close(model.project(states), model(SRC, TGT))


@pytest.mark.parametrize("cached", [False, True], ids=["teacher-forced", "cached"])
def test_forward_hooks_fire_on_every_submodule(build_model, cached):
    model, called_names = build_model(), set()
    modules = {name: module for name, module in model.named_modules() if name and not isinstance(module, nn.ModuleList)}
    for name, module in modules.items():
        module.register_forward_hook(lambda module, inputs, output, name=name: called_names.add(name))
    if cached:
        decode_incrementally(model, SRC[:1], TGT[1:2])
    else:
        model(SRC, TGT)
    assert called_names == set(modules)


@pytest.mark.parametrize("rotary", [False, True], ids=["sinusoidal", "rotary"])
@pytest.mark.parametrize("beam_size", [1, 3])
def test_cached_decoding_matches_teacher_forcing(build_model, rotary_answer, beam_size, rotary):
    model, src, hypotheses = build_model(), SRC[1:2], torch.randint(1, 29, (beam_size, 5))
    if rotary:
        for layer in model.decoder.layers:
            layer.self_attention, layer.cross_attention = (rotary_answer["RotaryAttention"](16, 4) for _ in range(2))
    assert_close(decode_incrementally(model, src, hypotheses), model(src.expand(beam_size, -1), hypotheses))
