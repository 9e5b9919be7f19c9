"""The splits, word alignments and French grammar of the built-in corpus."""

import hashlib
import os
import subprocess
import sys
from itertools import combinations

import pytest

from annotated_transformer.data.toy import SPLIT_SIZES, toy_examples, toy_pairs
from annotated_transformer.data.toy_grammar import (
    OBJECT_PRONOUNS,
    SUBJECT_PRONOUNS,
    add_relative_clause,
    build_action,
    build_example,
    build_noun_phrase,
    build_state,
)
from annotated_transformer.errors import UserError

# The fingerprints of saved runs and experiments depend on the exact text of every split.
EXPECTED_DIGESTS = {"valid": "79bb343dd1e02626", "train": "0add9999570e58eb", "test": "e9d5719e4ee5846f"}


@pytest.fixture(scope="module")
def examples():
    return {example for split in SPLIT_SIZES for example in toy_examples(split)}


@pytest.fixture(scope="module")
def translations(examples):
    return {example.source: example.target for example in examples}


@pytest.mark.parametrize("split", SPLIT_SIZES)
def test_split_matches_released_digest(split):
    serialized = ascii([tuple(example) for example in toy_examples(split)])
    assert hashlib.sha256(serialized.encode()).hexdigest()[:16] == EXPECTED_DIGESTS[split]


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_corpus_is_independent_of_hash_seed_and_split_order(hash_seed):
    program = (
        "from annotated_transformer.data.toy import toy_examples\n"
        f"for split in {list(EXPECTED_DIGESTS)}: print(ascii([tuple(example) for example in toy_examples(split)]))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": hash_seed})
    assert [hashlib.sha256(line).hexdigest()[:16] for line in output.splitlines()] == list(EXPECTED_DIGESTS.values())


@pytest.mark.parametrize(("first_split", "second_split"), list(combinations(SPLIT_SIZES, 2)))
def test_splits_share_no_source(first_split, second_split):
    assert dict(toy_pairs(first_split)).keys().isdisjoint(dict(toy_pairs(second_split)))


@pytest.mark.parametrize("split", ["valid", "test"])
def test_held_out_sources_are_distinct(split):
    assert len({source for source, _ in toy_pairs(split)}) == SPLIT_SIZES[split]


@pytest.mark.parametrize("side", ["source_words", "target_words"])
def test_train_split_covers_vocabulary(examples, side):
    train_vocabulary = {word for example in toy_examples("train") for word in getattr(example, side)}
    assert {word for example in examples for word in getattr(example, side)} == train_vocabulary


def test_documented_short_sentence_is_in_train_split():
    assert ("I am cold.", "J'ai froid.") in toy_pairs("train")


def test_running_example_is_first_test_pair():
    expected_pair = ("The black cat does not see the small mice.", "Le chat noir ne voit pas les petites souris.")
    assert toy_pairs("test")[0] == expected_pair


def test_each_source_has_one_translation(examples, translations):
    assert len(translations) == len(examples)


@pytest.mark.parametrize("side", ["source", "target"])
def test_words_concatenate_to_sentence(examples, side):
    for example in examples:
        assert "".join(getattr(example, f"{side}_words")) == getattr(example, side).replace(" ", "")


def test_alignment_links_each_target_word_once(examples):
    for example in examples:
        assert [j for _, j in example.alignment] == list(range(len(example.target_words)))


def test_alignment_links_each_source_word_except_auxiliary_do(examples):
    for example in examples:
        expected_indices = {i for i, word in enumerate(example.source_words) if word not in ("do", "does")}
        assert {i for i, _ in example.alignment} == expected_indices


@pytest.mark.parametrize(
    ("source_word", "expected_words"),
    [
        ("not", {"ne", "n'", "pas"}),
        ("mice", {"souris"}),
        ("old", {"vieux", "vieil", "vieille", "vieilles"}),
        ("that", {"qui", "que", "qu'"}),
        ("her", {"la", "l'"}),
        ("is", {"est", "a"}),
    ],
)
def test_alignment_links_translations(examples, source_word, expected_words):
    links = ((example.source_words[i], example.target_words[j]) for example in examples for i, j in example.alignment)
    assert {target for source, target in links if source == source_word} == expected_words


@pytest.mark.parametrize(
    ("source", "expected_target"),
    [
        pytest.param("This man is not young.", "Cet homme n'est pas jeune.", id="cet, and ne before a vowel"),
        pytest.param("I want the white boxes.", "Je veux les boîtes blanches.", id="gender and number"),
        pytest.param(
            "The small black birds find a green pear.",
            "Les petits oiseaux noirs trouvent une poire verte.",
            id="adjectives on both sides",
        ),
        pytest.param("I do not watch the mice.", "Je ne regarde pas les souris.", id="ne ... pas"),
        pytest.param("We do not see a child.", "Nous ne voyons pas d'enfant.", id="de after a negation"),
        pytest.param("I see some big pears.", "Je vois de grosses poires.", id="de before an adjective"),
        pytest.param("I like the old bird.", "J'aime le vieil oiseau.", id="elision, and vieil"),
        pytest.param("The boys hear them.", "Les garçons les entendent.", id="an object pronoun moves"),
        pytest.param("I do not help her.", "Je ne l'aide pas.", id="a pronoun inside the negation"),
        pytest.param(
            "The car that this man sees is not small.",
            "La voiture que cet homme voit n'est pas petite.",
            id="agreement across que",
        ),
        pytest.param(
            "The cows that find the cats are not small.",
            "Les vaches qui trouvent les chats ne sont pas petites.",
            id="agreement across qui",
        ),
    ],
)
def test_corpus_covers_grammar_rule(translations, source, expected_target):
    assert translations[source] == expected_target


def test_qui_is_not_elided_before_vowel():
    women, child = build_noun_phrase("the", [], "woman", is_plural=True), build_noun_phrase("the", [], "child")
    subject = add_relative_clause(women, "help", child, head_is_subject=True)
    example = build_example(build_action(subject, "call", OBJECT_PRONOUNS["me"]))
    assert example.target == "Les femmes qui aident l'enfant m'appellent."


def test_que_is_elided_before_vowel():
    subject = add_relative_clause(build_noun_phrase("the", [], "woman", is_plural=True), "help", SUBJECT_PRONOUNS["he"])
    assert build_example(build_state(subject, "happy")).target == "Les femmes qu'il aide sont heureuses."


def test_unknown_split_error_suggests_closest_name():
    with pytest.raises(UserError, match="'tset'.*'test'"):
        toy_pairs("tset")
