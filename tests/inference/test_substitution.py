"""Protected spans reach the translation or its mark, whatever the model writes."""

import string
from functools import cache
from random import Random
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from annotated_transformer import Translator
from annotated_transformer.data.language_pair import LanguagePair
from annotated_transformer.data.tokenizer import EOS, UNK, bpe_tokenizer, encode_texts, train_word_tokenizer
from annotated_transformer.inference import substitution

TEMPLATE = "Send {} to the bank and {} to me."
TOKENIZERS = {
    "bpe": bpe_tokenizer([TEMPLATE, string.printable], 150, 1),
    "bpe without digits": bpe_tokenizer([TEMPLATE], 50, 1),
    "word": train_word_tokenizer([TEMPLATE, "1 2 3 47 000 , -"]),
}
WORDS = st.text(string.ascii_lowercase, min_size=2, max_size=8)
NUMBERS = st.one_of(
    st.integers(-(10**12), 10**12).flatmap(lambda value: st.sampled_from([f"{value}", f"{value:,}"])),
    st.decimals(-(10**6), 10**6, places=2).map("{:,}".format),
)
LITERALS = st.one_of(
    st.builds("https://{}.org/{}?{}={}".format, WORDS, WORDS, WORDS, st.integers(0, 999)),
    st.builds("{}.{}@{}.com".format, WORDS, WORDS, WORDS),
    st.builds(str.format, st.sampled_from(["{{{}}}", "{{{{user.{}}}}}", "%({})s", "${{{}}}", "`{}`"]), WORDS),
    st.integers(1, 9).map("%{}$d".format),
)
SPANS = NUMBERS | LITERALS


def translate_with(search, text, tokenizer=TOKENIZERS["bpe"], src="en", tgt="en"):
    """Translate `text` with `search`, from a source's ids to a target's, as the model. Also returns each batch."""
    batches = []

    def search_batch(model, sentences, *args):
        batches.append(tokenizer.decode_batch(sentences))
        return list(map(search, sentences))

    with patch.object(substitution, "search_with_retry", search_batch):
        return Translator(nn.Identity(), LanguagePair(tokenizer, tokenizer, src, tgt)).translate(text, 1), batches


def translate_scripted(text, output, src="en", tgt="fr"):
    """The translation of `text` by a model that always writes `output`."""
    tokenizer = bpe_tokenizer([text, output, string.printable], 300, 1)
    return translate_with(lambda ids: tokenizer.encode(output).ids, text, tokenizer, src, tgt)[0]


def corrupt_ids(ids, rng, vocab_size):
    """Drop, repeat or replace about one token in seven."""
    choices = ([[], [i, i], [rng.randrange(UNK, vocab_size)], [i]] for i in ids[:-1])
    return [i for options in choices for i in rng.choices(options, [1, 1, 1, 18])[0]] + [EOS]


@pytest.mark.parametrize("name", TOKENIZERS)
@settings(max_examples=50, deadline=None, derandomize=True)
@given(first=SPANS, second=SPANS)
def test_copying_model_reproduces_text(name, first, second):
    text = TEMPLATE.format(first, second)
    assert translate_with(list, text, TOKENIZERS[name])[0] == text


@pytest.mark.parametrize("name", TOKENIZERS)
@settings(max_examples=100, deadline=None, derandomize=True)
@given(first=SPANS, second=SPANS, seed=st.integers())
def test_spans_survive_faulty_model(name, first, second, seed):
    rng, tokenizer = Random(seed), TOKENIZERS[name]
    text = TEMPLATE.format(first, second)
    translation, _ = translate_with(lambda ids: corrupt_ids(ids, rng, tokenizer.get_vocab_size()), text, tokenizer)
    for span in (first, second):
        assert span.replace(",", "") in translation.replace(",", "").replace(" ", "")
    assert translation.isascii()  # no private-use stand-in is left


@pytest.mark.parametrize("name", TOKENIZERS)
@settings(max_examples=100, deadline=None, derandomize=True)
@given(text=st.text(st.sampled_from([*"ab AB 0147 .,-*_<>/{}%$@|`[]()'’\n\té\u0301中۵🦔\U000f0000"]), max_size=30))
def test_arbitrary_text_keeps_its_lines_and_digits(name, text):
    translation, _ = translate_with(list, text, TOKENIZERS[name])
    assert translation.count("\n") == text.count("\n")
    assert list(filter(str.isdigit, translation)) == list(filter(str.isdigit, text))


@cache
def load_bundled_translator():
    return Translator.load(device="cpu")


@settings(max_examples=30, deadline=None, derandomize=True)
@given(number=NUMBERS, literal=LITERALS)
def test_bundled_model_keeps_generated_spans(number, literal):
    translation = load_bundled_translator().translate(f"I sent {number} dollars to {literal} yesterday.")
    assert literal in translation
    if abs(float(number.replace(",", ""))) > 100:  # a small number may be written in words
        digits = "".join(character for character in translation.replace(literal, "") if character in "-0123456789")
        assert number.replace(",", "").replace(".", "") in digits


@pytest.mark.parametrize(
    ("text", "output", "tgt"),
    [
        ("I paid 380,000 euros.", "J'ai payé 380 000 euros.", "fr"),
        ("I paid 380,000 euros.", "Ich zahlte 380.000 Euro.", "de"),
        ("Take 0.05 grams.", "Prenez 0,05 gramme.", "fr"),
        ("She is 21.", "Elle a vingt et un ans.", "fr"),
        ("2 men and 3 women", "Deux hommes et trois femmes", "fra_Latn"),
        ("On the 1st day.", "Le premier jour.", "fr"),
        ("Come at 2:30 p.m.", "Viens à 14h30.", "fr"),
        ("Come at 10:00.", "Viens à 10 heures.", "fr"),
        ("I have 3 books.", "我有三本书。", "zh"),
        ("I have 12 books.", "من ۱۲ کتاب دارم.", "fa"),
        ("I have 12 books.", "Mo ní ìwé 12.", "unknown"),
    ],
)
def test_number_in_target_convention_is_unchanged(text, output, tgt):
    assert translate_scripted(text, output, tgt=tgt) == output


@pytest.mark.parametrize(
    ("number", "wrong_number"),
    [
        ("380,000", "380"),
        ("0.05", "05"),
        ("-5", "5"),
        ("5", "-5"),
        ("7", "dix-sept"),
        ("20", "vingt et un"),
        ("1.5", "15"),
    ],
)
def test_wrong_value_is_marked(number, wrong_number):
    assert translate_scripted(f"It is {number}.", f"C'est {wrong_number}.") == f"C'est {wrong_number}. [UNK: {number}]"


def test_repeated_number_must_be_repeated():
    assert translate_scripted("5 cats, 5 dogs.", "5 chats.") == "5 chats. [UNK: 5]"


def test_stand_in_with_added_fraction_is_not_accepted():
    assert translate_scripted("It is 9.", "C'est 42,5.") == "C'est 42,5. [UNK: 9]"


def test_ambiguous_separator_is_localized():
    assert translate_scripted("It is 1,500.", "C'est 1,500.") == "C'est 1 500."


def test_closing_tag_never_precedes_opening_tag():
    assert translate_scripted("A <b>big</b> cat.", "Un 62 gros 47 chat.").endswith("[UNK: </b>]")


@pytest.mark.parametrize(
    ("text", "target_tokens", "expected_text"),
    [
        ("Zorblax paid 4817 francs.", "[UNK] ▁paid [EOS]", "Zorblax paid [UNK: 4817]"),
        ("Zorblax paid 4817 francs.", "[UNK] [UNK] [UNK] [EOS]", "Zorblax 4817 [UNK]"),
        ("Zorblax paid 4817 francs.", "▁paid", "paid […] [UNK: Zorblax 4817]"),
        ("We'll go", "[EOS]", "[UNK: We'll go]"),
    ],
)
def test_unknown_and_truncated_output_is_marked(text, target_tokens, expected_text):
    tokenizer = train_word_tokenizer(["Marie paid ten francs."])
    tgt_ids = [tokenizer.token_to_id(token) for token in target_tokens.split()]
    assert translate_with(lambda ids: tgt_ids, text, tokenizer)[0] == expected_text


def test_only_sentences_that_lose_spans_are_searched_again_in_one_batch():
    def shorten_numbers(ids):
        return encode_texts(TOKENIZERS["bpe"], [TOKENIZERS["bpe"].decode(ids).replace("000", "0")])[0]

    texts = ["Send 1000.", "Send it.", "Send 12.", "Send 2000."]
    assert translate_with(shorten_numbers, texts) == (texts, [texts, ["Send 42.", "Send 42."]])


def test_capitals_are_lowered_by_source_language_outside_spans():
    tokenizer = train_word_tokenizer(["Çiftçi ırmağı istiyor 47."])
    translation, _ = translate_with(list, "ÇİFTÇİ IRMAĞI İSTİYOR {Name}.", tokenizer, "tr")
    assert translation == "Çiftçi ırmağı istiyor {Name}."
