"""Teacher-forcing shift, padding, length bucketing and resumption, on generated corpora."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annotated_transformer.data.batches import (
    Corpus,
    group_by_length,
    iterate_batches,
    sample_epoch_batches,
    split_micro_batches,
)
from annotated_transformer.data.token_sequences import TokenSequences, tokenize_texts
from annotated_transformer.data.tokenizer import EOS, SOS, encode_texts, train_word_tokenizer
from annotated_transformer.model.masks import PAD

FIRST_WORD_ID = 4
DETERMINISTIC = settings(max_examples=40, derandomize=True, database=None, deadline=None)


@st.composite
def draw_corpus(draw):
    """Draw a corpus in which every word id is FIRST_WORD_ID plus the index of its row."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    lengths = rng.integers(1, draw(st.integers(1, 20)), size=(2, draw(st.integers(1, 150))), endpoint=True)
    sides = ([[FIRST_WORD_ID + row] * length + [EOS] for row, length in enumerate(side)] for side in lengths)
    return Corpus(*map(TokenSequences.from_lists, sides))


CORPORA, SEEDS, WORKER_COUNTS = draw_corpus(), st.integers(0, 99), st.integers(1, 4)
TOKEN_LIMITS, SENTENCE_LIMITS = st.integers(1, 400), st.integers(1, 50)
LIMITS = st.tuples(TOKEN_LIMITS, st.none() | SENTENCE_LIMITS) | st.tuples(st.none(), SENTENCE_LIMITS)


def get_row_indices(batch):
    assert batch.src[:, 0].tolist() == batch.labels[:, 0].tolist()  # each source is still with its target
    return (batch.src[:, 0] - FIRST_WORD_ID).tolist()


def build_epoch(corpus, limits, seed):
    return [corpus.select(rows).to_batch() for rows in sample_epoch_batches(corpus, *limits, seed)]


@pytest.fixture
def batch():
    sources, targets = [[9, EOS], [9, 9, EOS]], [[7, 8, EOS], [EOS]]
    return Corpus(TokenSequences.from_lists(sources), TokenSequences.from_lists(targets)).to_batch()


def test_to_batch_pads_sources(batch):
    assert batch.src.tolist() == [[9, EOS, PAD], [9, 9, EOS]]


def test_to_batch_pads_labels(batch):
    assert batch.labels.tolist() == [[7, 8, EOS], [EOS, PAD, PAD]]


def test_to_batch_shifts_decoder_input_right(batch):
    assert batch.tgt.tolist() == [[SOS, 7, 8], [SOS, PAD, PAD]]


def test_token_count_excludes_padding(batch):
    assert batch.token_count == 4


@pytest.mark.parametrize("chunk_size", [1, 2, 100])
def test_tokenize_texts_is_independent_of_chunk_size(chunk_size):
    texts = ["a b c", "", "b", "c a", "a a a a"]
    tokenizer = train_word_tokenizer(texts)
    padded_ids = tokenize_texts(tokenizer, texts, chunk_size).to_padded_tensor()
    assert [row[row != PAD].tolist() for row in padded_ids] == encode_texts(tokenizer, texts)


def test_group_by_length_returns_no_groups_for_empty_input():
    assert group_by_length(tokenize_texts(train_word_tokenizer(["a"]), []).lengths, batch_tokens=10) == []


def test_token_limited_batch_sizes_round_down_to_multiple_of_16():
    assert [len(rows) for rows in group_by_length(np.full(100, 10), batch_tokens=400)] == [32, 32, 36]


def test_sentence_limited_batch_sizes_are_not_rounded():
    assert [len(rows) for rows in group_by_length(np.full(100, 10), batch_sentences=40)] == [40, 40, 20]


@DETERMINISTIC
@given(CORPORA, LIMITS, SEEDS)
def test_epoch_contains_every_pair_once(corpus, limits, seed):
    rows = [row for batch in build_epoch(corpus, limits, seed) for row in get_row_indices(batch)]
    assert sorted(rows) == list(range(len(corpus)))


@DETERMINISTIC
@given(CORPORA, LIMITS, SEEDS)
def test_epoch_batches_respect_limits(corpus, limits, seed):
    token_limit, sentence_limit = limits
    for batch in build_epoch(corpus, limits, seed):
        assert 1 <= len(batch.src) <= (sentence_limit or len(corpus))
        if token_limit and len(batch.src) > 1:
            assert max(batch.src.numel(), batch.labels.numel()) <= token_limit


@DETERMINISTIC
@given(CORPORA, LIMITS, SEEDS)
def test_epoch_batches_keep_every_eos_label(corpus, limits, seed):
    for batch in build_epoch(corpus, limits, seed):
        assert (batch.labels == EOS).sum() == len(batch.src)


@DETERMINISTIC
@given(CORPORA, LIMITS)
def test_batch_count_is_independent_of_seed_and_epoch(corpus, limits):
    batch_counts = {len(sample_epoch_batches(corpus, *limits, seed, epoch)) for seed in (0, 1) for epoch in (0, 1, 7)}
    assert len(batch_counts) == 1


def test_batch_order_depends_on_seed_and_epoch():
    sequences = TokenSequences.from_lists([[5, EOS]] * 50)
    corpus = Corpus(sequences, sequences)
    epochs = [sample_epoch_batches(corpus, None, 5, seed, epoch) for seed in (0, 1) for epoch in (0, 1)]
    assert len({tuple(np.concatenate(batches)) for batches in epochs}) == 4


@DETERMINISTIC
@given(CORPORA, LIMITS, st.integers(0, 60))
def test_iterate_batches_resumes_at_start_step(corpus, limits, start):
    uninterrupted = islice(iterate_batches(corpus, *limits, seed=3), start, start + 8)
    expected_rows = [get_row_indices(pairs.to_batch()) for pairs in uninterrupted]
    resumed = islice(iterate_batches(corpus, *limits, seed=3, start=start), 8)
    assert [get_row_indices(pairs.to_batch()) for pairs in resumed] == expected_rows


@DETERMINISTIC
@given(CORPORA, TOKEN_LIMITS, WORKER_COUNTS)
def test_micro_batches_partition_the_batch(corpus, token_limit, worker_count):
    micro_batches = split_micro_batches(corpus, token_limit, worker_count)
    assert sorted(row for batch in micro_batches for row in get_row_indices(batch)) == list(range(len(corpus)))
    assert sum(batch.token_count for batch in micro_batches) == corpus.to_batch().token_count


@DETERMINISTIC
@given(CORPORA, TOKEN_LIMITS, WORKER_COUNTS)
def test_micro_batch_count_is_multiple_of_worker_count(corpus, token_limit, worker_count):
    micro_batch_count = len(split_micro_batches(corpus, token_limit, worker_count))
    assert micro_batch_count % worker_count == 0 or micro_batch_count == len(corpus)


@DETERMINISTIC
@given(CORPORA, TOKEN_LIMITS, WORKER_COUNTS)
def test_micro_batches_exceed_token_limit_by_less_than_one_row(corpus, token_limit, worker_count):
    for batch in split_micro_batches(corpus, token_limit, worker_count):
        assert max(batch.src.numel(), batch.labels.numel()) < token_limit + corpus.max_lengths.max()
