"""Generated files: valid ones are read exactly, and damaged ones give pairs or a one-line error."""

import json

import pytest
from corpus_samples import FORMATS, PAIRS, format_csv, format_tmx, format_tsv, read_tuples, write_file
from hypothesis import given, settings
from hypothesis import strategies as st

from annotated_transformer.corpus import tables
from annotated_transformer.errors import UserError

QUICK = settings(max_examples=40, derandomize=True, deadline=None, database=None)
WRITERS = {
    "a.tsv": lambda rows: tables.format_tsv([("en", "fr"), *rows]),
    "a.csv": lambda rows: format_csv([("en", "fr"), *rows]),
    "a.jsonl": lambda rows: "\n".join(json.dumps({"en": en, "fr": fr}) for en, fr in rows),
    "a.json": lambda rows: json.dumps([{"en": en, "fr": fr} for en, fr in rows]),
    "a.tmx": format_tmx,
    "a.xlsx": lambda rows: FORMATS["book.xlsx"]([("en", "fr"), *rows]),
}
SENTENCES = st.text("aé猫 ,;|\"'<&\\1", min_size=1, max_size=12).map(str.strip).filter(bool)
FRAGMENTS = st.sampled_from([*'\t\n\r,;|"[]{}<>&:\0\x1b', "null", "</tu>", "<tuv>", "<seg>", "\\ud800", "&a;", "é"])
EDITS = st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 9), FRAGMENTS.map(str.encode) | st.binary(max_size=3)))
CELLS = st.sampled_from(
    ["", " ", "en", "fr", "de", "French", "eng_Latn", "source", "target", "0", "1", "²", "#N/A", "sep=", '"', *PAIRS[0]]
) | st.text(st.characters(codec="utf-8"), max_size=4)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("generated")


def assert_pairs_or_one_line_error(source, **options):
    try:
        cells = [cell for pair in read_tuples(source, **options) for cell in pair]
    except UserError as error:
        assert not {"\n", "\r", "\x1b"} & set(str(error))
    else:
        assert all(cell == cell.strip() != "" and not {"\t", "\n"} & set(cell) for cell in cells)


@pytest.mark.parametrize("name", WRITERS)
@QUICK
@given(rows=st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=5))
def test_written_pairs_are_read_back_unchanged(directory, name, rows):
    assert read_tuples(write_file(directory / name, WRITERS[name](rows))) == rows


@pytest.mark.parametrize("name", WRITERS)
@QUICK
@given(edits=EDITS)
def test_damaged_file_gives_pairs_or_one_line_error(directory, name, edits):
    content = bytearray(write_file(directory / name, WRITERS[name](PAIRS)).read_bytes())
    for offset, length, replacement in edits:
        start = offset % (len(content) + 1)
        content[start : start + length] = replacement
    assert_pairs_or_one_line_error(write_file(directory / name, bytes(content)))


@pytest.mark.parametrize("serialize", [format_tsv, format_csv, None])
@QUICK
@given(rows=st.lists(st.lists(CELLS, max_size=5), max_size=6), columns=st.none() | st.lists(CELLS, max_size=3))
def test_arbitrary_layout_gives_pairs_or_one_line_error(directory, serialize, rows, columns):
    source = write_file(directory / "layout.txt", serialize(rows)) if serialize else rows
    assert_pairs_or_one_line_error(source, columns=columns)
