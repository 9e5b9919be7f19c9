"""Round trips, normalization and vocabularies of the word-level and BPE tokenizers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annotated_transformer.data.tokenizer import (
    EOS,
    SPECIAL_TOKENS,
    UNK,
    bpe_tokenizer,
    build_normalizer,
    encode_texts,
    parse_tokenizer,
    train_word_tokenizer,
)

DETERMINISTIC = settings(max_examples=30, derandomize=True, database=None, deadline=None)
TEXTS = st.text("abÉé猫09 '’-.«»[]\t\n\u00a0\u0301", max_size=30)
LITERAL_SPECIAL_TOKENS = "Type [PAD] [SOS] [EOS] or [UNK]."


@pytest.fixture(scope="module", params=["word", "bpe"])
def train_tokenizer(request):
    return train_word_tokenizer if request.param == "word" else lambda texts: bpe_tokenizer(texts * 2, vocab_size=200)


@pytest.mark.parametrize(
    "text", ["« Qu'est-ce que c'est ? » dit-il.", "\"No,\" he said (twice)... 'Why?'", "007 None $5.50", "नमस्ते 猫 🙂"]
)
def test_round_trip_preserves_text(train_tokenizer, text):
    tokenizer = train_tokenizer([text])
    assert tokenizer.decode(encode_texts(tokenizer, [text])[0]) == text


@DETERMINISTIC
@given(text=TEXTS)
def test_round_trip_equals_normalized_text(train_tokenizer, text):
    tokenizer = train_tokenizer([text])
    assert tokenizer.decode(encode_texts(tokenizer, [text])[0]) == build_normalizer().normalize_str(text)


@DETERMINISTIC
@given(text=TEXTS)
def test_final_eos_is_only_special_token(train_tokenizer, text):
    [ids] = encode_texts(train_tokenizer([text]), [text])
    assert ids[-1] == EOS
    assert all(token_id > UNK for token_id in ids[:-1])


@pytest.mark.parametrize(
    "variant", ["don’t café ?", "don't cafe\u0301 ?", "don't café\u00a0?", "don't café\u202f?", " don't \t café ?\n"]
)
def test_unicode_variant_encodes_as_canonical_form(train_tokenizer, variant):
    expected_ids, ids = encode_texts(train_tokenizer(["don't café ?"]), ["don't café ?", variant])
    assert ids == expected_ids
    assert UNK not in ids


def test_literal_special_tokens_encode_as_text(train_tokenizer):
    [ids] = encode_texts(train_tokenizer([LITERAL_SPECIAL_TOKENS]), [LITERAL_SPECIAL_TOKENS])
    assert [token_id for token_id in ids if token_id <= UNK] == [EOS]


def test_serialization_preserves_encoding_of_literal_special_tokens(train_tokenizer):
    tokenizer = train_tokenizer([LITERAL_SPECIAL_TOKENS])
    expected_ids = encode_texts(tokenizer, [LITERAL_SPECIAL_TOKENS])
    assert encode_texts(parse_tokenizer(tokenizer.to_str()), [LITERAL_SPECIAL_TOKENS]) == expected_ids


def test_special_tokens_have_first_four_ids(train_tokenizer):
    assert list(map(train_tokenizer(["a b"]).id_to_token, range(4))) == SPECIAL_TOKENS


def test_blank_text_encodes_as_eos(train_tokenizer):
    assert encode_texts(train_tokenizer(["a b"]), ["", " \t"]) == [[EOS], [EOS]]


def test_vocabulary_is_independent_of_text_order(train_tokenizer):
    texts = ["the cat sat on the mat", "a rat ate that hat"]
    assert train_tokenizer(texts).get_vocab() == train_tokenizer(texts[::-1]).get_vocab()


def test_word_vocabulary_is_unlimited_by_default():
    assert train_word_tokenizer(map(str, range(30_001))).get_vocab_size() == 30_005


@pytest.mark.parametrize("limit", [{"vocab_size": 6}, {"min_frequency": 2}])
def test_word_vocabulary_limit_maps_rare_words_to_unk(limit):
    assert encode_texts(train_word_tokenizer(["a a a b b c"], **limit), ["a b c"]) == [[4, 5, UNK, EOS]]


@pytest.fixture(scope="module")
def bpe():
    return bpe_tokenizer(["chat ton 1984"] * 5, vocab_size=100)


def test_bpe_encodes_unseen_word_as_subwords(bpe):
    assert UNK not in bpe.encode("chaton").ids


def test_bpe_splits_numbers_into_digits(bpe):
    assert bpe.encode("1984").tokens == ["▁1", "9", "8", "4", "[EOS]"]


def test_bpe_fuses_unseen_characters_into_one_unk(bpe):
    assert bpe.encode("chat猫猫").tokens == ["▁chat", "[UNK]", "[EOS]"]
