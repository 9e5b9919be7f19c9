"""The bundled model's size, quality and robustness to unusual input."""

import json
import os
import re
from pathlib import Path
from random import Random

import pytest

from annotated_transformer import Translator
from annotated_transformer.inference.batched_search import count_max_trigram
from annotated_transformer.support.model_folder import BUNDLED_MODEL_DIRECTORY

NAMES = """Anselm Brunhilde Caoimhe Dmitri Esperanza Farouk Guillermo Haruto Ifeoma Jagoda Kwabena Leocadia Mehmet
Nkechi Odalys Pradeep Quirijn Rosalind Søren Takoda Ursula Vikram Wanjiru Xerxes Yevgenia Zlatko"""
NAME_TEMPLATES = ["{} is a good teacher.", "I wrote to {} last week.", "Have you seen {}?", "This is for {}."]
NUMBER_TEMPLATES = ["We sold {} tickets.", "The code is {}.", "It happened in {}.", "About {} people came."]


@pytest.fixture(scope="module")
def translator():
    return Translator.load(device="cpu")


def measure_copy_rate(translator, words, templates):
    cases = [(word, template.format(word)) for word in words for template in templates]
    translations = translator.translate([sentence for _, sentence in cases])
    return sum(word in translation for (word, _), translation in zip(cases, translations)) / len(cases)


def test_directory_is_at_most_12_megabytes():
    assert sum(path.stat().st_size for path in BUNDLED_MODEL_DIRECTORY.iterdir()) <= 12_000_000


def test_model_has_enough_layers_for_attention_analysis(translator):
    assert translator.model.config.encoder_layers >= 4
    assert translator.model.config.decoder_layers >= 2


def test_cli_defaults_to_bundled_model(run_cli):
    assert run_cli("translate", "I am cold.", "The cat is black.")[:2] == (0, "J'ai froid.\nLe chat est noir.\n")


def test_unseen_name_copy_rate_is_at_least_95_percent(translator):
    assert measure_copy_rate(translator, NAMES.split(), NAME_TEMPLATES) >= 0.95


def test_number_copy_rate_is_at_least_95_percent(translator):
    rng = Random(1)
    numbers = [str(rng.randrange(10 ** (digits - 1), 10**digits)) for digits in [2, 3, 4, 5, 6] * 5]
    assert measure_copy_rate(translator, numbers, NUMBER_TEMPLATES) >= 0.95


@pytest.mark.parametrize(
    "text",
    [
        "I don’t like coffee.",
        "i don't like coffee.",
        "I don't like coffee",
        "i don’t like coffee",
        "I DON'T LIKE COFFEE.",
    ],
)
def test_case_and_punctuation_variants_translate_identically(translator, text):
    assert translator.translate(text) == "Je n'aime pas le café."


@pytest.mark.parametrize("unknown_text", ["😀", "👩‍🚀", "Привет", "寿司", "مرحبا", "Ελλάδα"])
def test_unknown_scripts_are_preserved(translator, unknown_text):
    for sentence in ("{}", "I like {}.", "{} is good.", "Thank you! {}"):
        assert unknown_text in translator.translate(sentence.format(unknown_text))


@pytest.mark.parametrize(
    "text",
    [
        "asdf qwer zxcv uiop hjkl",
        "Quantum chromodynamics describes the strong interaction between quarks and gluons.",
        "THE MANAGEMENT ACCEPTS NO LIABILITY WHATSOEVER",
        "for (int i = 0; i < n; i++) { total += weights[i]; }",
        "Der Zug nach Hamburg hat heute leider zwanzig Minuten Verspätung.",
    ],
)
def test_unfamiliar_text_does_not_loop(translator, text):
    translation = translator.translate(text)
    assert not re.search(r"(.{2,}?)\1\1", translation)
    assert count_max_trigram(translation.split()) <= 2
    assert "[…]" not in translation


def test_paragraph_matches_its_sentences_translated_separately(translator):
    sentences = ["I am cold.", "Mr. Smith is here.", "Where is the station?"]
    first, second, third = translator.translate(sentences)
    assert translator.translate("{} {}\n\n{}\n".format(*sentences)) == f"{first} {second}\n\n{third}\n"


@pytest.mark.skipif("TATOEBA" not in os.environ, reason="set TATOEBA to the directory of the model card's corpus")
def test_tatoeba_bleu_is_at_least_48(run_cli):
    assert json.loads(run_cli("evaluate", "--data", os.environ["TATOEBA"], "--json")[1])["bleu"] >= 48


CASES = Path(__file__).parents[1] / "fixtures" / "cases"


def read_lines(name):
    return (CASES / name).read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("beam_size", [1, 4])
def test_numbers_keep_value_and_sign(translator, beam_size):
    translations = translator.translate(read_lines("numbers.txt"), beam_size)
    numbers = [re.search(r"-?\d(?:[\d., ]*\d)?", text)[0].replace(" ", "").replace(",", ".") for text in translations]
    assert list(map(float, numbers)) == [380_000, 70_000_000, 0.05, 33.66, 2_000_000, -5, -300]
    assert not any("[UNK" in text for text in translations)


def test_markup_and_layout_are_unchanged(translator):
    lines = read_lines("bundled_markup.txt")
    *copies, bullet, indented, printf, template = translator.translate(lines)
    assert copies == lines[:3]
    assert bullet == "- " + translator.translate("Close the window.")
    assert indented == "    Le chat est noir."
    assert re.fullmatch(r"[^[]* %1\$s[^[]* %2\$d [^[]*", printf)
    assert re.fullmatch(r"[^[]* {{user.name}} [^[]* {{user.town}}\.", template)


def test_quotation_keeps_all_sentences(translator):
    assert re.search("fatigu.*dormir.*(chez|maison)", translator.translate(read_lines("bundled_dropped.txt")[0]))


def test_attention_covers_every_sentence(translator):
    maps = translator.attention("Thank you. See you tomorrow.")
    assert maps.translation == translator.translate("Thank you. See you tomorrow.")
    assert "▁demain" in maps.target_tokens


def test_cli_prints_earlier_lines_before_naming_long_line(run_cli):
    status, out, error = run_cli("translate", stdin=(CASES / "document_one_long_line.txt").read_bytes())
    assert (status, out) == (2, "Le chat est noir.\n" * 3)
    assert error.startswith("error: line 4 of the input: ")


def test_cli_refuses_file_name_with_hint(run_cli):
    status, out, error = run_cli("translate", CASES / "numbers.txt")
    assert (status, out) == (2, "")
    assert "use `translate < " in error


def test_cli_no_protect_gives_layout_to_model(run_cli):
    assert run_cli("translate", "--no-protect", "    I am cold.")[1] == "J'ai froid.\n"


@pytest.mark.parametrize("template", ["“{}”", "({})", "„{}“", "(“{}”)"])
@pytest.mark.parametrize("text", ["He is cold.", "Go home. Eat something. We are tired."])
def test_unknown_enclosing_marks_do_not_change_translation(translator, template, text):
    assert translator.translate(template.format(text)) == template.format(translator.translate(text))


@pytest.mark.parametrize(("text", "expected"), [("I like the word “cat”.", "“chat”"), ("It is (very) big.", "(très)")])
def test_word_after_unknown_mark_is_translated(translator, text, expected):
    assert expected in translator.translate(text)
