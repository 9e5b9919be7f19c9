import pytest

from annotated_transformer.analysis.splits import get_scoring_tag, read_splits


@pytest.mark.parametrize(("src", "tgt"), [("en", "fr"), ("fr", "en")])
def test_toy_corpus_is_recognized(src, tgt):
    assert read_splits("toy", src, tgt).is_toy


def test_in_memory_pairs_are_not_the_toy_corpus(splits):
    assert not splits.is_toy


def test_local_files_named_toy_are_not_the_toy_corpus(tmp_path, monkeypatch, experiment_pairs):
    monkeypatch.chdir(tmp_path)
    for language, sentences in zip(["en", "fr"], zip(*experiment_pairs)):
        (tmp_path / f"toy.{language}").write_text("\n".join(sentences), encoding="utf-8")
    assert not read_splits("toy").is_toy


def test_scoring_tag_marks_only_references_whose_bleu_changes():
    corpora = [["C’est ici."] * 9, ["ຄູເຫັນປຶ້ມ"] * 9, ["Quoi\u00a0?"] * 9, ["C'est ici."] * 200 + ["C’est là."]]
    assert list(map(get_scoring_tag, corpora)) == ["+normalized", "+normalized", "", ""]
