import pytest

from annotated_transformer.data.languages import is_unspaced_script, normalize_language_code


@pytest.mark.parametrize("code", ["de", "DE", "deu", "ger", "de-DE", "de_AT", "deu_Latn", " de "])
def test_normalize_language_code_returns_base_language(code):
    assert normalize_language_code(code) == "de"


def test_normalize_language_code_keeps_unknown_code():
    assert normalize_language_code("Source") == "source"


@pytest.mark.parametrize(
    "text",
    [
        "佢哋喺度食飯。",
        "これはペンです。",
        "ครูเห็นหนังสือ",
        "ຄູເຫັນປຶ້ມ",
        "ខ្ញុំឃើញ",
        "ကျောင်းသား",
        "ང་དགེ་རྒན་ཡིན།",
        "Tom看见了书。",
    ],
)
def test_unspaced_script_is_detected(text):
    assert is_unspaced_script(text)


@pytest.mark.parametrize(
    "text", ["", "Cat.", "Le mot 猫 veut dire chat.", "안녕 하세요", "लड़का है।", "کتاب را", "😀😀 é"]
)
def test_spaced_script_is_not_detected_as_unspaced(text):
    assert not is_unspaced_script(text)
