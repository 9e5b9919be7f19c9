import math
from collections import Counter

import pytest
import torch
from torch.testing import assert_close

from annotated_transformer.data.batches import Batch
from annotated_transformer.errors import UserError
from annotated_transformer.inference.greedy import SelfAttentionKVCache
from annotated_transformer.language_model.decoder import (
    DecoderConfig,
    DecoderOnlyTransformer,
    NextTokenObjective,
    Sampler,
    filter_log_probs,
    generate_ids,
)

IDS = torch.tensor([[5, 0, 7, 0, 9, 4]])
LOG_PROBS = torch.tensor([0.1, 0.5, 0.15, 0.25]).log()


def build_model(**overrides):
    torch.manual_seed(0)
    return DecoderOnlyTransformer(DecoderConfig(11, 16, 32, 2, 2, tie_weights=False, max_positions=8, **overrides))


def test_prediction_does_not_depend_on_later_tokens():
    model = build_model()
    assert_close(model(IDS)[:, :3], model(IDS[:, :3]))


def test_cached_chunks_match_one_pass():
    model, caches = build_model(), [SelfAttentionKVCache(6) for _ in range(2)]
    with torch.no_grad():
        chunks = [model.decode(IDS[:, start:end], caches, start) for start, end in [(0, 2), (2, 3), (3, 6)]]
    assert_close(torch.cat(chunks, dim=1), model.decode(IDS))


def test_input_past_context_length_is_rejected():
    with pytest.raises(UserError, match="12 tokens exceed the context length of 8"):
        build_model()(IDS.repeat(1, 2))


def test_loss_counts_labels_with_id_zero():
    model, labels = build_model(), torch.zeros_like(IDS)
    assert_close(NextTokenObjective(model)(Batch(IDS, IDS, labels, 6)), -model(IDS)[..., 0].sum())


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "expected_weights"),
    [
        (1, None, None, [10, 50, 15, 25]),
        (0.5, None, None, [100, 2500, 225, 625]),
        (1e-300, None, None, [0, 1, 0, 0]),
        (1, 2, None, [0, 50, 0, 25]),
        (1, 99, 1.0, [10, 50, 15, 25]),
        (1, None, 0.8, [0, 50, 15, 25]),
        (1, None, 1e-9, [0, 1, 0, 0]),
        (1, 2, 0.6, [0, 1, 0, 0]),
    ],
)
def test_filtered_distribution(temperature, top_k, top_p, expected_weights):
    expected = torch.tensor(expected_weights) / sum(expected_weights)
    assert_close(filter_log_probs(LOG_PROBS, temperature, top_k, top_p).float(), expected)


def test_sample_frequencies_match_probabilities():
    sample = Sampler(top_k=2, seed=0)
    counts = Counter(sample(LOG_PROBS) for _ in range(1500))
    assert counts == pytest.approx({1: 1000, 3: 500}, abs=60)


@pytest.mark.parametrize(
    ("name", "value"),
    [("temperature", value) for value in (-1, math.nan, math.inf, "1")]
    + [("top_k", 0), ("top_k", 1.5), ("top_p", 0), ("top_p", 1.1), ("top_p", math.nan), ("seed", -1)],
)
def test_invalid_sampling_value_is_named(name, value):
    with pytest.raises(UserError, match=f"{name} must be"):
        Sampler(**{name: value})


def test_generation_matches_uncached_sliding_window():
    model, window, expected_ids = build_model(), [5, 0, 7], []
    for _ in range(20):
        window = window[-4:] if len(window) > 8 else window
        expected_ids.append(int(model(torch.tensor([window]))[0, -1].argmax()))
        window.append(expected_ids[-1])
    assert list(generate_ids(model, [5, 0, 7], 20, Sampler(0))) == expected_ids


def test_generation_disables_dropout():
    generated = [list(generate_ids(build_model(dropout=rate), [5], 7, Sampler(0))) for rate in (0.0, 0.9)]
    assert generated[0] == generated[1]


def test_suspended_generation_leaves_gradients_enabled():
    ids = generate_ids(build_model(), [5], 3, Sampler(0))
    next(ids)
    assert torch.is_grad_enabled()
