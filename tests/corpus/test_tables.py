"""Parsing delimited text, JSON, Parquet and xlsx into rows of text."""

import json
import zipfile

import pytest
from corpus_samples import (
    FORMATS,
    PAIRS,
    REVERSED_PAIRS,
    assert_read_error,
    format_tsv,
    format_xlsx,
    read_tuples,
    write_file,
)

from annotated_transformer.corpus import tables
from annotated_transformer.corpus.read_options import ReadOptions
from annotated_transformer.errors import UserError
from annotated_transformer.support.sources import read_pairs

RECORD_BUILDERS = {
    "language keys": lambda en, fr: {"fr": fr, "en": en, "tags": ["a"]},
    "nested": lambda en, fr: {"id": 1, "translation": {"en": en, "fr": fr}},
    "role keys": lambda en, fr: {"source": en, "target": fr},
    "arbitrary keys": lambda en, fr: {"a": fr, "b": en},
}


@pytest.fixture(params=RECORD_BUILDERS)
def records(request):
    return [RECORD_BUILDERS[request.param](*pair) for pair in PAIRS]


def test_reads_records_in_memory(records):
    assert read_tuples(records) == PAIRS


def test_reads_json_lines(tmp_path, records):
    assert read_tuples(write_file(tmp_path / "a.jsonl", "\n\n".join(map(json.dumps, records)))) == PAIRS


def test_reads_json_array(tmp_path, records):
    assert read_tuples(write_file(tmp_path / "a.json", json.dumps(records, indent=1))) == PAIRS


def test_reads_parquet(tmp_path, records):
    table = pytest.importorskip("pyarrow").Table.from_pylist(records)
    pytest.importorskip("pyarrow.parquet").write_table(table, tmp_path / "a.parquet")
    assert read_tuples(tmp_path / "a.parquet", src="fr", tgt="en") == REVERSED_PAIRS


@pytest.mark.parametrize(
    "rows",
    [
        [('"Come in.', "« Entrez."), ("Sit down.", "Asseyez-vous."), ('Now go."', "Partez. »")],
        [("Come in.", '"Entrez.'), ('Now go."', "Partez.")],
        [('"Come in."', '"Entrez."'), ("He said nothing.", "Il ne dit rien.")],
        [('"Yes, sir."', '"Oui, monsieur."'), ("Well, he left.", "Eh bien, il est parti.")],
    ],
)
def test_unquoted_tsv_preserves_quotation_marks(tmp_path, rows):
    assert read_tuples(write_file(tmp_path / "a.tsv", format_tsv(rows))) == rows


@pytest.mark.parametrize("name", FORMATS)
def test_cells_are_not_type_converted(tmp_path, name):
    rows = [(cell, cell) for cell in ["None", "NA", "null", "007", "1984", "nan", "TRUE", "1.50"]]
    assert read_tuples(write_file(tmp_path / name, FORMATS[name](rows))) == rows


def test_json_numbers_keep_their_literal_form(tmp_path):
    assert read_tuples(write_file(tmp_path / "a.jsonl", '{"en": 1.50, "fr": 1984}')) == [("1.50", "1984")]


def test_xlsx_numbers_become_text(tmp_path):
    path = write_file(tmp_path / "a.xlsx", format_xlsx([("en", "fr"), (1984, 1984.0)]))
    assert read_tuples(path) == [("1984", "1984")]


INVALID_FILES = {
    "open-quote.csv": ('en,fr\nHi,Salut\n"Yes,Oui\nNo,Non\n', "line 3: broken quoting"),
    "cut.jsonl": ('{"en": "Hi", "fr": "Salut"}\n{"en": "Ye', "line 2: not valid JSON"),
    "other.jsonl": ('{"en": "Hi", "fr": "Salut"}\n"Yes"\n', "line 2: expected a record with 'en, fr'"),
    "list.jsonl": ('{"en": "Hi", "fr": ["Salut", "Bonjour"]}', "line 1: expected one sentence"),
    "half.jsonl": ('{"en": "Hi \\ud83d", "fr": "Salut"}', "line 1: expected one sentence"),
    "cut.json": ('[{"en": "Hi", "fr": "Salut"}\n{"en": "Yes"}]', "line 2: not valid JSON"),
    "extra.json": ('[{"en": "Hi", "fr": "Salut"}]\n[{"en": "Yes"}]', "line 2: not valid JSON"),
    "deep.json": ("[" * 200_000 + "]" * 200_000, "nested too deeply|expected a pair"),
    "deep.jsonl": ('{"en":' * 200_000, "longer than the limit"),
    "text.xlsx": ("Hi\tSalut\n", "not a readable .xlsx file"),
    "text.parquet": ("Hi\tSalut\n", "not a readable .parquet file"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_error_names_file_and_cause(tmp_path, name):
    assert_read_error(tmp_path / name, *INVALID_FILES[name])


def test_json_array_may_exceed_line_limit_on_one_line(tmp_path):
    assert len(read_pairs(write_file(tmp_path / "a.json", json.dumps(PAIRS * 4000)))) == 20_000


@pytest.mark.parametrize(
    "rows",
    [[('"Yes, I do."', '"Oui, je le veux."'), ("The cat sleeps.", "Le chat dort.")], [('"Hi."', '"Salut."')], PAIRS],
)
def test_formatted_tsv_is_read_back_unchanged(tmp_path, rows):
    assert read_tuples(write_file(tmp_path / "a.tsv", tables.format_tsv(rows))) == rows


def test_formatted_empty_cell_in_last_column_does_not_widen_row(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(PAIRS[0])
    book.active["XFD1"].number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    rows = [row for table in tables.read_tables(tmp_path / "a.xlsx", ReadOptions()) for row in table.rows]
    assert rows == [(1, list(PAIRS[0]))]


@pytest.mark.parametrize(("block", "block_count"), [(b"a" * 10**6, 2), (b"<r/>" * 250_000, 101)], ids=["text", "tags"])
def test_oversized_workbook_member_is_rejected_before_parsing(tmp_path, block, block_count):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", block * block_count)
    with pytest.raises(UserError, match="the limit of 100"):
        read_pairs(tmp_path / "a.xlsx")
