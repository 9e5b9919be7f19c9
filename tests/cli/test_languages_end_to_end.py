"""Small corpora in six languages, through `corpus`, `train`, `evaluate`, `translate` and `attention`."""

import json
import unicodedata
from pathlib import Path

import pytest
from tiny import read_run_config, skip_learning_curves  # noqa: F401

from annotated_transformer import Translator, train
from annotated_transformer.cli import main

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
TABLES = {code: CASES / f"en_{code}.tsv" for code in ("zh", "hi", "th", "tr", "fa")}
TABLES["yo"] = CASES / "en_yo_decomposed.tsv"
BLEU_TOKENIZERS = {"zh": "zh", "th": "char"}
SETTINGS = {"d_model": 64, "d_ff": 128, "encoder_layers": 1, "decoder_layers": 1, "batch_tokens": 512, "dropout": 0}
SETTINGS |= {"augment": 0, "steps": 120, "validations": 1, "workers": 1, "device": "cpu", "precision": "fp32"}


def read_rows(language):
    """Return the table's pairs with composed accents, which is how a model writes them."""
    text = unicodedata.normalize("NFC", TABLES[language].read_text(encoding="utf-8"))
    return [line.split("\t") for line in text.splitlines()[1:]]


@pytest.fixture(scope="module", params=TABLES)
def language(request):
    return request.param


@pytest.fixture(scope="module")
def model_directory(language, tmp_path_factory):
    directory, table = tmp_path_factory.mktemp(language), str(TABLES[language])
    arguments = ["train", "--data", table, "--valid", table, "--tgt", language, "--out", str(directory), "--set"]
    assert main([*arguments, *(f"{name}={value}" for name, value in SETTINGS.items())]) == 0
    return directory


def test_corpus_keeps_every_pair_without_warning(language, run_cli):
    status, stdout, stderr = run_cli("corpus", TABLES[language], "--tgt", language)
    pair_count = len(read_rows(language))
    assert (status, stderr) == (0, "")
    assert f"{pair_count} pairs read, {pair_count} kept" in stdout


def test_validation_bleu_is_100(model_directory):
    assert read_run_config(model_directory)["best"]["bleu"] == pytest.approx(100)


def test_evaluate_scores_100_and_saves_translations(language, model_directory, run_cli, tmp_path):
    options = "--model", model_directory, "--data", TABLES[language], "--json", "--output", tmp_path / "output.txt"
    scores = json.loads(run_cli("evaluate", *options)[1])
    assert [scores["bleu"], scores["chrf"], scores["exact"]] == pytest.approx([100, 100, 100])
    assert f"tok:{BLEU_TOKENIZERS.get(language, '13a')}|" in scores["signature"]
    expected_lines = [target for _, target in read_rows(language)]
    assert (tmp_path / "output.txt").read_text(encoding="utf-8").splitlines() == expected_lines


def test_translate_joins_sentences_as_the_script_does(language, model_directory, run_cli):
    sources, targets = zip(*read_rows(language)[:2])
    expected_line = ("" if language == "zh" else " ").join(targets)
    assert run_cli("translate", "--model", model_directory, " ".join(sources)) == (0, f"{expected_line}\n", "")


def test_attention_writes_page_and_prints_translation(language, model_directory, run_cli, tmp_path):
    source, target = read_rows(language)[0]
    status, stdout, _ = run_cli("attention", source, "--model", model_directory, "--out", tmp_path / "map.html")
    assert (status, stdout) == (0, f"{target}\n")
    assert (tmp_path / "map.html").stat().st_size > 0


def test_attention_tokens_spell_translation_without_cutting_at_marks(language, model_directory):
    source, target = read_rows(language)[0]
    maps = Translator.load(model_directory, "cpu").attention(source)
    assert "".join(maps.target_tokens) == f"▁{target.replace(' ', '▁')}[EOS]"
    assert not [token for token in maps.target_tokens if unicodedata.category(token[0]) in ("Mn", "Mc", "Cf")]
    assert maps.cross.shape[-2:] == (len(maps.target_tokens), len(maps.source_tokens))


def train_into_english(language, directory):
    table = TABLES[language]
    return train(table, directory, valid=table, src=language, tgt="en", quiet=True, **SETTINGS)


def test_turkish_capitals_translate_as_sentence_case(tmp_path):
    lines = (CASES / "turkish_capitals.txt").read_text(encoding="utf-8").splitlines()
    expected_lines = ["The king sees the door."] * 2 + ["The farmer wants the river."] * 2
    assert train_into_english("tr", tmp_path).translate(lines) == expected_lines


def test_thai_paragraph_translates_as_three_sentences(tmp_path):
    paragraph = (CASES / "thai_paragraph.txt").read_text(encoding="utf-8").strip()
    expected_text = "The teacher sees the book. The doctor wants the fish. The farmer sees the river."
    assert train_into_english("th", tmp_path).translate(paragraph) == expected_text
