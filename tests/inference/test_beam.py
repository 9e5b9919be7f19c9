"""Beam search, compared with uncached and exhaustive search."""

from itertools import product

import pytest
import torch
from search_helpers import SOURCES, SRC, build_model, pad_sequences, search_without_cache, set_eos_logit

from annotated_transformer.data.batches import shift_right
from annotated_transformer.data.tokenizer import EOS
from annotated_transformer.inference.beam import beam_search, length_penalty
from annotated_transformer.inference.greedy import greedy_search
from annotated_transformer.kernels.linear import optimize_for_inference
from annotated_transformer.model.masks import PAD
from annotated_transformer.model.multi_head import MultiHeadAttention


def sample_sources(count):
    generator = torch.Generator().manual_seed(0)
    lengths = torch.randint(1, 9, (count,), generator=generator)
    return [[*torch.randint(3, 7, (length,), generator=generator).tolist(), EOS] for length in lengths]


def has_repeated_trigram(ids):
    return len(set(zip(ids, ids[1:], ids[2:]))) < len(ids) - 2


@pytest.mark.parametrize("seed", range(3))
def test_beam_size_one_matches_greedy_search(seed):
    model = build_model(seed)
    assert beam_search(model, SRC, 1) == greedy_search(model, SRC)


@pytest.mark.parametrize(("seed", "beam_size", "alpha"), [(0, 2, 0), (1, 4, 0.6), (2, 3, 2), (3, 9, 1), (4, 4, 3)])
def test_padded_batch_matches_uncached_search_of_each_sentence(seed, beam_size, alpha):
    model, limits = build_model(seed, pre_norm=seed % 2 == 1), [9, 1, 6, 3, 12]
    expected_ids = [search_without_cache(model, src, beam_size, alpha, limit) for src, limit in zip(SOURCES, limits)]
    assert beam_search(model, SRC, beam_size, alpha, torch.tensor(limits)) == expected_ids


@pytest.mark.parametrize(("seed", "alpha"), list(product(range(3), [0, 0.6, 3])))
def test_unbounded_beam_matches_exhaustive_search(seed, alpha):
    model, word_ids = build_model(seed), range(3, 7)
    candidates = [[*prefix, EOS] for length in range(3) for prefix in product(word_ids, repeat=length)]
    candidates += map(list, product(word_ids, repeat=3))
    labels = pad_sequences(candidates)
    is_token = labels != PAD
    for src, ids in zip(SRC, beam_search(model, SRC, len(candidates), alpha, torch.full((5,), 3))):
        log_probs = model(src.expand(len(labels), -1), shift_right(labels)).gather(-1, labels[..., None])[..., 0]
        scores = (log_probs * is_token).sum(dim=1) / length_penalty(is_token.sum(dim=1), alpha)
        assert ids == candidates[scores.argmax()]


def test_beam_search_stops_at_length_limits():
    model = build_model(max_positions=17)
    set_eos_logit(model, -1e4)
    assert [len(ids) for ids in beam_search(model, SRC)] == [17, 14, 17, 16, 17]


def test_beam_search_stops_when_no_hypothesis_can_improve():
    model, projection_calls = build_model(), []
    set_eos_logit(model, 50)
    model.projection.register_forward_hook(lambda *args: projection_calls.append(args))
    assert beam_search(model, SRC) == [[EOS]] * 5
    assert len(projection_calls) == 1


@pytest.mark.parametrize("block_trigrams", [False, True])
def test_trigrams_repeat_unless_blocked(block_trigrams):
    hypotheses = beam_search(build_model(), SRC, alpha=3, block_trigrams=block_trigrams)
    assert any(map(has_repeated_trigram, hypotheses)) != block_trigrams


@pytest.mark.parametrize("beam_size", [1, 4])
def test_optimized_batch_matches_unoptimized_single_sentences(beam_size):
    model, sources = build_model(), sample_sources(40)
    expected_ids = [beam_search(model, torch.tensor([source]), beam_size)[0] for source in sources]
    optimize_for_inference(model)
    assert beam_search(model, pad_sequences(sources), beam_size) == expected_ids


def apply_rotary_embedding(x, positions):
    angles = positions[:, None] * 100 ** -torch.linspace(0, 1, x.size(-1) // 2)
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], -1)


@pytest.mark.parametrize("beam_size", [1, 4])
class TestRotaryPositions:
    SOURCES, LIMIT, ALPHA = sample_sources(40), 8, 2

    @pytest.fixture
    def model(self):
        model = build_model(seed=1)
        set_eos_logit(model, -1.0)  # long hypotheses, which still end at different steps
        optimize_for_inference(model)
        return model

    def enable_rotary_positions(self, monkeypatch):
        attend = MultiHeadAttention.attend

        def attend_with_rotation(module, q, k, v, mask, query_positions, key_positions):
            q, k = apply_rotary_embedding(q, query_positions), apply_rotary_embedding(k, key_positions)
            return attend(module, q, k, v, mask, query_positions, key_positions)

        monkeypatch.setattr(MultiHeadAttention, "attend", attend_with_rotation)

    def search_with_cache(self, model, batch_size, beam_size):
        src, limits = pad_sequences(self.SOURCES[:batch_size]), torch.full((batch_size,), self.LIMIT)
        return beam_search(model, src, beam_size, self.ALPHA, limits)

    def test_rotation_changes_hypotheses(self, model, beam_size, monkeypatch):
        original_ids = self.search_with_cache(model, 7, beam_size)
        self.enable_rotary_positions(monkeypatch)
        assert self.search_with_cache(model, 7, beam_size) != original_ids

    @pytest.mark.parametrize("batch_size", [1, 7, 8, 40])
    def test_cached_search_matches_uncached_search(self, model, beam_size, batch_size, monkeypatch):
        self.enable_rotary_positions(monkeypatch)
        sources = self.SOURCES[:batch_size]
        expected_ids = [search_without_cache(model, source, beam_size, self.ALPHA, self.LIMIT) for source in sources]
        assert self.search_with_cache(model, batch_size, beam_size) == expected_ids
        if beam_size == 1:
            assert greedy_search(model, pad_sequences(sources), torch.full((batch_size,), self.LIMIT)) == expected_ids
