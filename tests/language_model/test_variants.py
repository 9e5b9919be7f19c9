import pytest
import torch
import torch.nn.functional as F
from tiny import PAIRS, skip_learning_curves, train_tiny  # noqa: F401
from torch import nn
from torch.testing import assert_close

from annotated_transformer import Translator
from annotated_transformer.errors import UserError
from annotated_transformer.inference import beam_cache, greedy
from annotated_transformer.inference.greedy import SelfAttentionKVCache
from annotated_transformer.language_model.decoder import DecoderConfig
from annotated_transformer.language_model.model_files import build_decoder
from annotated_transformer.language_model.variants import GroupedQueryAttention, RMSNorm, apply_rotary, apply_variants
from annotated_transformer.model.custom import supports_kv_cache
from annotated_transformer.model.masks import causal_mask
from annotated_transformer.model.multi_head import merge_heads, split_heads
from annotated_transformer.model.transformer import ModelConfig, Transformer

VARIANTS = {
    "rms": {"norm": "rms"},
    "gelu": {"feed_forward": "gelu"},
    "swiglu": {"feed_forward": "swiglu"},
    "learned": {"positions": "learned"},
    "rotary": {"positions": "rotary"},
    "grouped": {"kv_heads": 2},
    "llama": {"norm": "rms", "feed_forward": "swiglu", "positions": "rotary", "kv_heads": 2, "attention_bias": False},
}
SOURCES = [source for source, _ in PAIRS[::5]]


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def test_rms_norm_matches_pytorch():
    norm, x = RMSNorm(6, eps=0.1), torch.randn(2, 3, 6) + 1
    nn.init.normal_(norm.weight)
    assert_close(norm(x), F.rms_norm(x, [6], norm.weight, eps=0.1))


def test_rms_norm_does_not_overflow_in_float16():
    assert_close(RMSNorm(4).half()(torch.full([4], 1000.0).half()), torch.ones(4).half())


def test_rotary_matches_complex_multiplication():
    x, positions = torch.randn(2, 3, 8), torch.tensor([0, 5, 9])
    angles = positions[:, None] * 100.0 ** (-torch.arange(4) / 4)
    expected = torch.complex(x[..., :4], x[..., 4:]) * torch.polar(torch.ones(3, 4), angles)
    assert_close(apply_rotary(x, positions, 100.0), torch.cat([expected.real, expected.imag], dim=-1))


@pytest.mark.parametrize("kv_heads", [1, 2, 6])
def test_grouped_query_attention_matches_pytorch(kv_heads):
    attention, x, mask = GroupedQueryAttention(12, 6, kv_heads, d_k=4), torch.randn(2, 5, 12), causal_mask(5)
    q = split_heads(attention.w_q(x), 6)
    k, v = (split_heads(linear(x), kv_heads) for linear in (attention.w_k, attention.w_v))
    expected_heads = F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    output, weights = attention(x, x, mask)
    assert_close(output, attention.w_o(merge_heads(expected_heads)))
    assert_close(weights @ v.repeat_interleave(6 // kv_heads, dim=1), expected_heads)


@torch.no_grad()
def test_grouped_query_attention_caches_only_kv_heads():
    x, cache = torch.randn(1, 5, 12), SelfAttentionKVCache(5)
    GroupedQueryAttention(12, 6, 2)(x, x, cache=cache)
    assert cache.buffer.shape == (2, 1, 2, 5, 2)


@pytest.mark.parametrize("name", VARIANTS)
@torch.no_grad()
def test_cached_decoder_matches_full_forward_pass(name):
    model = build_decoder(DecoderConfig(11, 16, 24, 4, 2, variants=VARIANTS[name]))
    ids, caches = torch.randint(11, (2, 7)), [SelfAttentionKVCache(7) for _ in model.layers]
    states = [model.decode(ids[:, start:end], caches, start) for start, end in [(0, 3), (3, 4), (4, 7)]]
    assert_close(torch.cat(states, dim=1), model.decode(ids))


@pytest.mark.parametrize("name", VARIANTS)
def test_reloaded_translator_matches_with_and_without_cache(name, tmp_path, monkeypatch):
    def build_model(config):
        return apply_variants(Transformer(config), **VARIANTS[name])

    def translate_sources(translator):
        return [translator.translate(SOURCES, beam_size=beam_size) for beam_size in (1, 3)]

    expected = translate_sources(train_tiny(tmp_path, model=build_model, heads=4, steps=40, validations=1))
    assert len(set(expected[0])) > 1
    reloaded = Translator.load(tmp_path, model=build_model, device="cpu")
    assert supports_kv_cache(reloaded.model)
    assert translate_sources(reloaded) == expected
    for module in (greedy, beam_cache):
        monkeypatch.setattr(module, "supports_kv_cache", lambda model: False)
    assert translate_sources(reloaded) == expected


def test_translator_saved_with_another_rope_base_is_rejected(tmp_path):
    train_tiny(tmp_path, model=lambda config: apply_variants(Transformer(config), positions="rotary"))
    with pytest.raises(UserError):
        Translator.load(tmp_path, model=lambda c: apply_variants(Transformer(c), positions="rotary", rope_base=2.0))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"feed_forward": "swiglue"}, "did you mean 'swiglu'"),
        ({"kv_heads": 3}, "heads=4 and kv_heads=3"),
        ({"kv_heads": 0}, "kv_heads=0"),
        ({"positions": "rotary", "d_k": 3}, "even d_k"),
    ],
)
def test_invalid_variant_is_rejected(options, expected_message):
    with pytest.raises(UserError, match=expected_message):
        apply_variants(Transformer(ModelConfig(5, 5, 8, 8, 4, 1, 1)), **options)
