"""Batching and the second search for degenerate results."""

from torch import nn

from annotated_transformer.data.tokenizer import EOS
from annotated_transformer.inference import batched_search
from annotated_transformer.inference.batched_search import search_in_batches, search_with_retry


def test_batched_results_keep_input_order(monkeypatch):
    monkeypatch.setattr(
        batched_search, "beam_search", lambda model, src, *args, **kwargs: [ids[ids > 0].tolist() for ids in src]
    )
    sentences = [[4 + i] * (1 + i % 7) + [EOS] for i in range(1100)]
    assert search_in_batches(nn.Linear(1, 1), sentences, 4, 0.6) == sentences


def test_only_degenerate_results_are_retried_and_never_with_beam_size_one(monkeypatch):
    degenerate_ids, valid_ids, retried_ids = [7, 8, 9] * 4 + [EOS], [7, EOS], [8, EOS]

    def search(model, sentences, beam_size, alpha, block_trigrams=False):
        return [retried_ids if block_trigrams else degenerate_ids if ids[0] == 5 else valid_ids for ids in sentences]

    monkeypatch.setattr(batched_search, "search_in_batches", search)
    assert search_with_retry(None, [[4, EOS], [5, EOS]], 4, 0.6) == [valid_ids, retried_ids]
    assert search_with_retry(None, [[4, EOS], [5, EOS]], 1, 0.6) == [valid_ids, degenerate_ids]
