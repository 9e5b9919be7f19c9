"""Line-aligned files, workbooks with several sheets, and directories of splits."""

import pytest
from corpus_samples import PAIRS, format_tsv, format_xlsx, make_numbered_pairs, read_tuples, write_file

from annotated_transformer.errors import UserError
from annotated_transformer.support.sources import read_pairs, read_training


@pytest.mark.parametrize("suffix", ["", ".gz", ".txt"])
@pytest.mark.parametrize("name_template", ["news.v2", "news.v2.de{}", "news.v2.fr{}"])
def test_aligned_files_are_found_by_stem_or_file_name(tmp_path, name_template, suffix):
    write_file(tmp_path / f"news.v2.de{suffix}", "\ufeffJa.\r\nNein.")
    write_file(tmp_path / f"news.v2.fr{suffix}", "Oui.\nNon.\n\n")
    pairs = read_pairs(tmp_path / name_template.format(suffix), "fr", "de")
    assert (pairs.sources, pairs.targets) == (["Oui.", "Non."], ["Ja.", "Nein."])
    assert pairs.empty == 0


def test_aligned_files_are_split_only_at_line_feeds(tmp_path):
    write_file(tmp_path / "a.en", "One\u2028line\nTwo\fparts\n\nCarriage\rreturn\nEnd\n")
    write_file(tmp_path / "a.fr", "Un\nDeux\nTrois\nQuatre\n\n")
    pairs = read_pairs(tmp_path / "a")
    assert pairs.sources == ["One line", "Two parts", "Carriage return"]
    assert pairs.targets == ["Un", "Deux", "Quatre"]
    assert pairs.empty == 2


def test_aligned_files_with_unequal_line_counts_are_rejected(tmp_path):
    write_file(tmp_path / "a.en", "One\nTwo\nThree")
    write_file(tmp_path / "a.fr", "Un\nDeux\n")
    with pytest.raises(UserError, match="a.en has 3 lines but .*a.fr has 2"):
        read_pairs(tmp_path / "a")


@pytest.mark.parametrize("name", ["b", "b.en"])
def test_missing_aligned_file_is_named(tmp_path, name):
    write_file(tmp_path / "b.en", "One\n")
    with pytest.raises(UserError, match="b.fr: no such file"):
        read_pairs(tmp_path / name)


@pytest.mark.parametrize(
    "other_sheet",
    [
        [("This list was made by", "the pupils of the second year"), ("Where they found it", "in their school books")],
        [("English", "German"), ("Yes", "Ja")],
        [("Remarks",), ("None so far",)],
    ],
)
def test_sheet_with_other_content_is_skipped(tmp_path, other_sheet):
    workbook = format_xlsx(other_sheet, [("en", "fr"), *PAIRS])
    assert read_tuples(write_file(tmp_path / "a.xlsx", workbook)) == PAIRS


@pytest.mark.parametrize("first_sheet", [PAIRS, [("en", "fr"), *PAIRS]])
@pytest.mark.parametrize("second_sheet", [PAIRS, [("Yes", "Oui")], [("en", "fr"), *PAIRS]])
def test_workbook_with_two_sheets_of_pairs_is_rejected_with_their_names(tmp_path, first_sheet, second_sheet):
    with pytest.raises(UserError, match=r"2 sheets hold pairs \('Sheet1', 'Sheet2'\)"):
        read_pairs(write_file(tmp_path / "a.xlsx", format_xlsx(first_sheet, second_sheet)))


def test_ambiguous_second_sheet_is_not_skipped(tmp_path):
    workbook = format_xlsx([("en", "fr"), *PAIRS], [(en, en.upper(), fr) for en, fr in PAIRS])
    with pytest.raises(UserError, match="sheet 'Sheet2', row 1: cannot tell"):
        read_pairs(write_file(tmp_path / "a.xlsx", workbook))


@pytest.mark.parametrize("valid_name", ["valid", "val", "dev", "Validation"])
def test_directory_splits_may_differ_in_format(tmp_path, valid_name):
    contents = {"train.csv.gz": "fr,en\nOui,Yes\n", f"{valid_name}.jsonl": '{"en": "No", "fr": "Non"}'}
    contents |= {"test_2016.en": "Thanks\n", "test_2016.fr": "Merci\n", "train_old.tsv": "", "values.csv": ""}
    for name, content in contents.items():
        write_file(tmp_path / name, content)
    assert [pairs.sources for pairs in read_training(tmp_path)] == [["Yes"], ["No"]]
    assert read_pairs(tmp_path, split="test").targets == ["Merci"]


@pytest.fixture
def train_only_directory(tmp_path):
    return write_file(tmp_path / "train.tsv", format_tsv(make_numbered_pairs(100))).parent


def test_missing_valid_split_is_held_out(train_only_directory):
    assert list(map(len, read_training(train_only_directory))) == [95, 5]


def test_explicit_valid_source_disables_hold_out(train_only_directory):
    assert list(map(len, read_training(train_only_directory, valid=make_numbered_pairs(7)))) == [100, 7]


def test_missing_test_split_is_rejected(train_only_directory):
    with pytest.raises(UserError, match="no test set in this directory"):
        read_pairs(train_only_directory, split="test")


def test_duplicate_train_split_is_rejected(train_only_directory):
    write_file(train_only_directory / "train.csv", "Yes,Oui\n")
    with pytest.raises(UserError, match=r"more than one train set \(train.csv, train.tsv\)"):
        read_training(train_only_directory)


@pytest.mark.parametrize("code", ["de", "DE", "deu", "de-DE"])
@pytest.mark.parametrize("suffix", ["de", "deu.txt", "deu_Latn", "de-DE.txt.gz"])
def test_language_suffix_matches_any_spelling_of_code(tmp_path, code, suffix):
    write_file(tmp_path / f"a.{suffix}", "Ja")
    write_file(tmp_path / "a.en", "Yes")
    assert read_tuples(tmp_path / "a", src=code, tgt="eng") == [("Ja", "Yes")]


def test_variants_of_one_language_match_only_their_own_suffix(tmp_path):
    write_file(tmp_path / "a.pt-BR", "Trem")
    write_file(tmp_path / "a.pt-PT", "Comboio")
    assert read_tuples(tmp_path / "a", src="pt-PT", tgt="pt_br") == [("Comboio", "Trem")]


@pytest.fixture
def news_directory(tmp_path, monkeypatch):
    write_file(tmp_path / "a, b/news-src.eng.txt", "Yes, the lamp is on.\n")
    write_file(tmp_path / "a, b/news-ref.deu.txt", "Ja, die Lampe ist an.\n")
    write_file(tmp_path / "a, b/table.tsv", "Yes\tJa\n")
    monkeypatch.chdir(tmp_path / "a, b")
    return tmp_path / "a, b"


def test_two_files_of_any_names_are_aligned(news_directory):
    source = f"{news_directory}/news-src.eng.txt,{news_directory}/news-ref.deu.txt"
    assert read_tuples(source, tgt="de") == [("Yes, the lamp is on.", "Ja, die Lampe ist an.")]


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("news-ref.deu.txt,news-src.eng.txt", "the en file must come first"),
        ("news-src.eng.txt,news-ref.de.txt", "news-ref.de.txt: no such file.*did you mean 'news-ref.deu.txt'"),
        ("news-src.eng.txt,table.tsv", "as a separate source"),
        ("news-src.eng.txt,news-src.eng.txt", "the same file"),
    ],
)
def test_invalid_file_pair_is_rejected(news_directory, source, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_pairs(source, tgt="de")


@pytest.mark.parametrize(("name", "kind"), [("a.fr.po", "gettext"), ("a.XLF", "XLIFF"), ("a.tar.gz", "archive")])
def test_unsupported_format_is_rejected_by_name(tmp_path, name, kind):
    with pytest.raises(UserError, match=f"the {kind} format .* is not supported"):
        read_pairs(write_file(tmp_path / name, 'msgid "Yes, sir."\nmsgstr "Oui, monsieur."\n'))
