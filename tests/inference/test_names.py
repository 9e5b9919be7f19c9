"""Correcting near copies of rare names."""

import pytest

from annotated_transformer.data.tokenizer import encode_texts
from annotated_transformer.inference.names import correct_names
from annotated_transformer.support.model_folder import BUNDLED_MODEL_DIRECTORY, load_model

CASES = [
    ("Okonkwo has 2553 books.", "Okonko a 2553 livres.", "Okonkwo a 2553 livres."),
    ("She lives in Australia.", "Elle vit en Australie.", "Elle vit en Australie."),
    ("Elephants are big.", "Les éléphants sont grands.", "Les éléphants sont grands."),
    ("Wanjiru wrote to Okonkwo.", "Wanjru a écrit à Okonko.", "Wanjiru a écrit à Okonkwo."),
]


@pytest.fixture
def corrected_texts_and_call_count():
    model, languages = load_model(BUNDLED_MODEL_DIRECTORY)
    calls = []
    model.register_forward_hook(lambda *args: calls.append(1))
    sources, targets, _ = (encode_texts(languages.src_tokenizer, list(texts)) for texts in zip(*CASES))
    return languages.tgt_tokenizer.decode_batch(correct_names(model, languages, sources, targets)), len(calls)


def test_only_copying_errors_are_corrected(corrected_texts_and_call_count):
    assert corrected_texts_and_call_count[0] == [expected for *_, expected in CASES]


def test_alternatives_are_scored_in_one_batch(corrected_texts_and_call_count):
    assert corrected_texts_and_call_count[1] == 1
