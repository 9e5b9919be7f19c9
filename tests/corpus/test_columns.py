"""Header detection, column selection and row validation."""

import pytest
from corpus_samples import (
    FORMATS,
    PAIRS,
    REVERSED_PAIRS,
    assert_read_error,
    format_csv,
    format_tsv,
    make_numbered_pairs,
    read_tuples,
    write_file,
)

from annotated_transformer.errors import UserError
from annotated_transformer.support.sources import read_pairs

GERMAN, SPANISH = "Die schwarze Katze schläft im Garten.", "El gato negro duerme en el jardín."
AMBIGUOUS_ROWS = [(en, en.replace(".", "!"), fr) for en, fr in PAIRS]
LAYOUTS = {
    "no header": PAIRS,
    "French first": REVERSED_PAIRS,
    "codes": [("en", "fr"), *PAIRS],
    "names, reordered": [(" French ", "ENGLISH"), *REVERSED_PAIRS],
    "French names": [("Phrase en français", "Phrase en anglais"), *REVERSED_PAIRS],
    "regions": [("en-GB", "fr_CA"), *PAIRS],
    "scripts": [("fra_Latn", "eng_Latn"), *REVERSED_PAIRS],
    "prefixed scripts": [("sentence_fra_Latn", "sentence_eng_Latn"), *REVERSED_PAIRS],
    "qualified name and role": [("English sentence (original)", "Translation"), *PAIRS],
    "mentions": [("Reviewed French version", "English (as published)"), *REVERSED_PAIRS],
    "pandas": [("0", "1"), *PAIRS],
    "pandas with index": [("", "0", "1"), *((str(index), *pair) for index, pair in enumerate(PAIRS))],
    "Power Query": [("Column1", "Column2"), *PAIRS],
    "language code columns": [
        ("sourceLang", "targetLang", "sourceString", "targetString"),
        *(("en", "fr", *pair) for pair in PAIRS),
    ],
    "language columns, target first": [
        ("Target language", "Source language", "Source", "Target"),
        *(("fr-FR", "en-GB", *pair) for pair in PAIRS),
    ],
    "both directions": [
        *(("English", "French", *pair) for pair in PAIRS[:2]),
        ("English", "German", "The cat.", GERMAN),
        *(("French", "English", *pair) for pair in REVERSED_PAIRS[2:]),
    ],
    "roles": [("target", "source"), *REVERSED_PAIRS],
    "language and role": [("Translation", "English"), *REVERSED_PAIRS],
    "title and empty rows": [("Phrases, 2nd year",), (), ("eng", "fra"), *PAIRS[:2], ("", ""), (), *PAIRS[2:], ()],
    "title, no header": [("My phrases",), *PAIRS],
    "concatenated files": [("en", "fr"), *PAIRS[:2], ("en", "fr"), *PAIRS[2:]],
    "ids": [(str(index), *pair) for index, pair in enumerate(PAIRS)],
    "ids and notes": [("id", "fr", "note", "en"), *((str(index), fr, "", en) for index, (en, fr) in enumerate(PAIRS))],
    "credits": [(*pair, f"CC-BY 2.0 Attribution: example.org #{index}") for index, pair in enumerate(PAIRS)],
    "labels": [("things around the house", *pair) for pair in PAIRS],
    "margin": [("", *pair, "") for pair in PAIRS],
}


@pytest.fixture
def write_tsv(tmp_path):
    return lambda rows: write_file(tmp_path / "a.tsv", format_tsv(rows))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", FORMATS)
def test_layout_is_read_in_both_directions(tmp_path, name, layout):
    path = write_file(tmp_path / name, FORMATS[name](LAYOUTS[layout]))
    assert read_tuples(path) == PAIRS
    assert read_tuples(path, src="fr", tgt="en") == REVERSED_PAIRS


@pytest.mark.parametrize(
    "first_pair",
    [
        ("French fries", "Frites en sachet"),
        ("English", "Anglais"),
        ("No", "Non"),
        ("English or French", "Anglais ou français"),
    ],
)
def test_first_pair_is_not_mistaken_for_header(write_tsv, first_pair):
    assert read_tuples(write_tsv([first_pair, *PAIRS])) == [first_pair, *PAIRS]


def test_header_selects_two_of_three_languages(tmp_path):
    path = write_file(
        tmp_path / "a.csv", format_csv([("Deutsch", "English", "Spanish"), (GERMAN, "The cat.", SPANISH)])
    )
    assert read_tuples(path, src="es", tgt="de") == [(SPANISH, GERMAN)]


def test_language_identification_orders_columns(write_tsv):
    assert read_tuples(write_tsv([(GERMAN, SPANISH)]), src="es", tgt="de") == [(SPANISH, GERMAN)]


def test_unexpected_languages_are_noted(write_tsv):
    assert "look like de and es" in read_pairs(write_tsv([(GERMAN, SPANISH)])).notes[-1]


def test_unidentifiable_language_falls_back_to_column_order(write_tsv):
    pairs = read_pairs(write_tsv(PAIRS), src="tlh", tgt="en")
    assert pairs.sources[0] == PAIRS[0][0]
    assert "by position" in pairs.notes[-1]


def test_ambiguous_table_error_suggests_columns_option(write_tsv):
    with pytest.raises(UserError, match="line 1: cannot tell which two of the 3 columns.*columns='1,2'"):
        read_pairs(write_tsv(AMBIGUOUS_ROWS))


def test_columns_are_selected_by_number(write_tsv):
    assert read_tuples(write_tsv(AMBIGUOUS_ROWS), columns="1,3") == PAIRS


def test_columns_are_selected_by_heading(write_tsv):
    path = write_tsv([("Mine", "Loud", "Theirs"), *AMBIGUOUS_ROWS])
    assert read_tuples(path, columns=["theirs", "mine"]) == REVERSED_PAIRS


@pytest.mark.parametrize("columns", ["1,9", "1", "2,2", "mine,nobody"])
def test_invalid_columns_are_rejected(write_tsv, columns):
    with pytest.raises(UserError, match="unknown column|two different columns"):
        read_pairs(write_tsv([("Mine", "Loud", "Theirs"), *AMBIGUOUS_ROWS]), columns=columns)


@pytest.fixture
def unknown_header_path(tmp_path):
    return write_file(tmp_path / "a.csv", format_csv([("My words", "Theirs"), *PAIRS]))


def test_unknown_header_is_kept_as_pair_and_noted(unknown_header_path):
    pairs = read_pairs(unknown_header_path)
    assert pairs.sources[0] == "My words"
    assert pairs.notes[-1].endswith("add columns='My words,Theirs'")


def test_unknown_header_is_skipped_when_named_by_columns(unknown_header_path):
    assert read_tuples(unknown_header_path, columns="My words,Theirs") == PAIRS


@pytest.mark.parametrize("rows", [PAIRS, [("cat", "chat"), ("black dog", "chien noir")]])
def test_ordinary_first_row_is_not_noted_as_header(tmp_path, rows):
    assert "first row" not in read_pairs(write_file(tmp_path / "a.csv", format_csv(rows))).notes[-1]


INVALID_FILES = {
    "comma.csv": ("en,fr\nHi,Salut\nYes, sir,Oui\n", "line 3: expected 2 cells separated by commas, found 3"),
    "lost-tab.tsv": ("Hi\tSalut\nYes Oui\nNo\tNon\n", "line 2: expected 2 cells separated by tabs, found 1"),
    "stray-tab.tsv": ("Hi\tSalut\nYes\tsir\tOui\nNo\tNon\n", "line 2: .*found 3.*columns='1,2'"),
    "german.tsv": ("English\tGerman\nHi\tHallo\n", "one fr column among 'English', 'German'.*columns='1,2'"),
    "twice.tsv": ("en\tfr\tfr\nHi\tSalut\tBonjour\n", "one fr column"),
    "one-column.txt": ("Hello.\nGoodbye.\n", "no sentence pairs"),
    "one-comma.txt": ("Hello.\nGoodbye.\nYes, sir.\n", "line 1: this looks like text in one language"),
    "shifted.csv": ("en,fr,note\nHi,Salut,\nYes, I am hot.,J'ai chaud.,\n", "line 3: expected 3 cells.*found 4"),
    "untranslated.csv": ("en,fr\nHi,Salut\nYes, I am hot.,\n", "line 3: expected 2 cells.*found 3"),
    "news.eng.txt": ("Yes, the lamp is on.\nNo, we stay here.\nWell, it is late.\n", "text in one language"),
    "wide.tsv": ("a\t" * 2000, "line 1: over the limit of 1,000 columns"),
    "header-only.csv": ("en,fr\n", "no sentence pairs"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_error_names_file_and_cause(tmp_path, name):
    assert_read_error(tmp_path / name, *INVALID_FILES[name])


@pytest.mark.parametrize(("columns", "expected_pairs"), [("0,1", PAIRS), ("1,0", REVERSED_PAIRS), ("1,2", PAIRS)])
def test_pandas_header_is_skipped_with_columns_option(write_tsv, columns, expected_pairs):
    assert read_tuples(write_tsv([("0", "1"), *PAIRS]), columns=columns) == expected_pairs


@pytest.mark.parametrize("header", [("2023", "2024"), ("7", "Theirs"), ("Mine", "1")])
def test_advised_columns_option_skips_header(write_tsv, header):
    path = write_tsv([header, *PAIRS])
    assert read_tuples(path, columns=read_pairs(path).notes[-1].split("'")[1]) == PAIRS


def test_header_in_other_languages_with_scripts_is_rejected(write_tsv):
    with pytest.raises(UserError, match="one fr column among 'eng_Latn', 'deu_Latn'"):
        read_pairs(write_tsv([("eng_Latn", "deu_Latn"), ("The cat.", GERMAN)]))


def test_unquoted_comma_is_rejected_despite_columns_option(tmp_path):
    with pytest.raises(UserError, match="line 3: expected 3 cells"):
        read_pairs(write_file(tmp_path / "a.csv", INVALID_FILES["shifted.csv"][0]), columns="en,fr")


def test_bilingual_csv_with_spaces_after_commas_is_read(tmp_path):
    rows = [pair for pair in PAIRS if "," not in pair[0]]
    assert read_tuples(write_file(tmp_path / "a.txt", "\n".join(map(", ".join, rows)))) == rows


@pytest.mark.parametrize("name", ["plain.csv", "book.xlsx"])
def test_spreadsheet_errors_count_as_empty(tmp_path, name):
    pairs = read_pairs(write_file(tmp_path / name, FORMATS[name]([*PAIRS, ("Hi", "#N/A"), ("#NAME?", "Salut")])))
    assert (len(pairs), pairs.empty) == (len(PAIRS), 2)


def test_unused_column_of_long_digit_strings_is_ignored(write_tsv):
    pairs = make_numbered_pairs(40)  # a quadratic pattern takes minutes on these cells
    assert read_tuples(write_tsv([(*pair, "1" * 90_000 + " word") for pair in pairs])) == pairs
