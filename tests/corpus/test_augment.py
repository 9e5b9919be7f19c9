"""Augmentation with synthetic entities and perturbed case."""

import hashlib
import unicodedata
from pathlib import Path

import pytest

from annotated_transformer.corpus.augment import augment_pairs, build_lexicon
from annotated_transformer.corpus.pairs import Pairs
from annotated_transformer.support.sources import read_pairs

CASES = Path(__file__).parents[1] / "fixtures" / "cases"


def test_augmented_pairs_match_released_digest():
    """A resumed run regenerates its augmented pairs, so their text must not change between releases."""
    pairs = Pairs("example")
    for index in range(300):
        source, target = f"en{index % 50}x", f"fr{index % 50}x"
        if index % 3:
            pairs.add(
                f"Anna has {index} of {source} and en{index % 7}y.", f"Anna a {index} de {target} et fr{index % 7}y."
            )
        else:
            pairs.add(f"See {source}!", f"Vois {target} !")
    serialized = ascii(list(augment_pairs(pairs, 500, seed=0)))
    assert hashlib.sha256(serialized.encode()).hexdigest()[:16] == "8302d622bf84b8bf"


def build_stop_word_pairs():
    """Return pairs with 30 frequent source words, which fill the lexicon's list of stop words."""
    return Pairs(
        "example", [" ".join(f"w{index + start}" for index in range(15)) for start in (0, 15)] * 20, ["y"] * 40
    )


@pytest.mark.parametrize("words", [["लड़का", "किताब", "राजा"], ["می\u200cبیند", "می\u200cخواهد", "کتاب\u200cها"]])
def test_lexicon_links_whole_words(words):
    pairs = build_stop_word_pairs()
    for source, target in list(zip(["boy", "book", "king"], words)) * 4:
        pairs.add(source, target)
    assert build_lexicon(pairs) == dict(zip(["boy", "book", "king"], words))


def test_hindi_pairs_have_no_broken_words():
    pairs = read_pairs(CASES / "en_hi.tsv", "en", "hi")
    known_words = {word for target in pairs.targets for word in target.rstrip("।").split()}
    augmented = list(augment_pairs(pairs, 500, seed=0))
    for source, target in augmented:
        for word in target.replace("।", "").split():
            assert word in known_words or word in source
            assert not unicodedata.category(word[0]).startswith("M")


def test_clauses_without_spaces_are_not_replaced():
    pairs = build_stop_word_pairs()
    for _ in range(4):
        pairs.add("The teacher sleeps", "老师在睡觉。")
    assert build_lexicon(pairs) == {}


def test_turkish_sources_are_lowercased_by_turkish_rules():
    pairs = Pairs("example", ["Irmak İyi."], ["Good."])
    sources = {source.split()[0] for source, _ in augment_pairs(pairs, 200, seed=0, src="tr")}
    assert sources == {"Irmak", "ırmak"}
