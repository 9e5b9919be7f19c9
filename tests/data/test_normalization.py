import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotated_transformer.data.normalization import (
    WORD,
    find_words,
    normalize_sentence,
    normalize_text,
    normalize_uppercase,
    to_lowercase,
    to_sentence_case,
)
from annotated_transformer.data.tokenizer import bpe_tokenizer, train_word_tokenizer

WORDS = ["लड़का", "किताब", "می\u200cبیند", "Olùkọ́", "ශ්\u200dරී", "ครูเห็นน้ำ", "ırmağı", "コーヒー"]


@pytest.mark.parametrize("word", WORDS)
def test_word_pattern_includes_marks_and_joiners(word):
    assert find_words(f"({word}, {word})") == [word, word]


@pytest.mark.parametrize("word", WORDS)
def test_tokenizer_agrees_with_word_pattern(word):
    assert train_word_tokenizer([word]).encode(word).tokens == [f"▁{word}", "[EOS]"]


def test_word_pattern_separates_names_and_numbers_from_unspaced_text():
    assert find_words("Tom有12本书") == ["Tom", "有", "12", "本书"]


@given(st.text("ae’' \t\u0301\u00a0\u00ad\u200c▁é猫.") | st.text(st.characters(max_codepoint=127)))
def test_normalize_sentence_equals_tokenizer_round_trip(text):
    tokenizer = train_word_tokenizer([normalize_text(text)])
    assert normalize_sentence(text) == tokenizer.decode(tokenizer.encode(normalize_text(text)).ids)


@pytest.mark.parametrize(("language", "expected_text"), [("tr", "ıi"), ("TUR", "ıi"), ("az", "ıi"), ("en", "ii\u0307")])
def test_to_lowercase_follows_language(language, expected_text):
    assert to_lowercase("Iİ", language) == expected_text


@pytest.mark.parametrize(
    ("text", "language", "expected_text"),
    [
        ("İYİ IRMAK.", "tr", "İyi ırmak."),
        ('"IT IS."', "en", '"It is."'),
        ("ΩΣ ΦΩΣ", "el", "Ως φως"),
        ("1 2", "en", "1 2"),
    ],
)
def test_to_sentence_case_keeps_first_letter(text, language, expected_text):
    assert to_sentence_case(text, language) == expected_text


def test_normalize_uppercase_uses_turkish_rules():
    tokenizer = bpe_tokenizer(["Çiftçi ırmağı istiyor."] * 2, vocab_size=100)
    assert normalize_uppercase("ÇİFTÇİ IRMAĞI İSTİYOR.", tokenizer, "tr") == "Çiftçi ırmağı istiyor."


def test_fast_word_pattern_matches_word_pattern():
    texts = [f"a{character}b {character}" for character in map(chr, range(0x400))]
    assert list(map(find_words, texts)) == list(map(WORD.findall, texts))
