"""Decoding, decompression and size limits of corpus files."""

import gzip
import tracemalloc

import pytest
from corpus_samples import FORMATS, PAIRS, assert_read_error, format_tsv, read_tuples, write_file

from annotated_transformer.corpus import text_files
from annotated_transformer.errors import UserError
from annotated_transformer.support.sources import read_pairs

INVALID_FILES = {
    "noise.tsv": (bytes(range(1, 256)) * 4, "not utf-8 or cp1252 text.*`encoding`"),
    "empty.tsv": ("", "empty"),
    "mark-only.tsv": ("\ufeff", "empty"),
    "no-mark.tsv": (format_tsv(PAIRS).encode("utf-16-le"), "line 1: a NUL character"),
    "japanese.tsv": ("Yes.\tはい。\n".encode("shift-jis"), "not utf-8 or cp1252 text"),
    "mixed.tsv": ("Hi\tSalut\nSummer\tété\n".encode() + "Tea\tThé\n".encode("cp1252"), "line 2: a mixture"),
    "cut.tsv.gz": (gzip.compress(format_tsv(PAIRS).encode())[:-20], "cannot be read"),
    "long.tsv": ("Hi\tSalut\n" + "a " * 60_000 + "\tb\n", "line 2: longer than the limit of 100,000"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_error_names_file_and_cause(tmp_path, name):
    assert_read_error(tmp_path / name, *INVALID_FILES[name])


@pytest.mark.parametrize("limit_name", ["MAX_PAIRS", "MAX_BYTES"])
@pytest.mark.parametrize("name", ["plain.tsv", "compressed.csv.gz", "book.xlsx"])
def test_file_over_size_limit_is_rejected(tmp_path, monkeypatch, name, limit_name):
    monkeypatch.setattr(text_files, limit_name, 1000)
    with pytest.raises(UserError, match="over the limit of 1,000"):
        read_pairs(write_file(tmp_path / name, FORMATS[name](PAIRS * 300)))


CODE_PAGE_SAMPLES = [
    ("ru", "cp1251", "Мне холодно."),
    ("pl-PL", "cp1250", "Ona czyta książkę."),
    ("tur", "cp1254", "Işık açık değil."),
    ("el", "cp1253", "Κρυώνω πολύ."),
    ("he", "cp1255", "קר לי."),
    ("ar", "cp1256", "أشعر بالبرد."),
    ("lt", "cp1257", "Man šalta, ačiū."),
    ("sr-Latn", "cp1250", "Ona čita knjigu."),
    ("sr", "cp1251", "Она чита књигу."),
    ("th", "cp874", "ฉันหนาวมาก"),
    ("ja", "cp932", "とても寒いです。"),
    ("zh", "gbk", "我觉得很冷。"),
    ("zh-TW", "cp950", "我覺得很冷。"),
    ("ko", "cp949", "너무 추워요."),
]


@pytest.mark.parametrize(("code", "encoding", "sentence"), CODE_PAGE_SAMPLES)
def test_code_page_follows_declared_language(tmp_path, code, encoding, sentence):
    path = write_file(tmp_path / "a.tsv", f"en\t{code}\nHello.\t{sentence}\n".encode(encoding))
    assert read_tuples(path, tgt=code) == [("Hello.", sentence)]


def test_each_aligned_file_uses_its_own_code_page(tmp_path):
    write_file(tmp_path / "a.ru", "Книга.".encode("cp1251"))
    write_file(tmp_path / "a.pl", "Książka.".encode("cp1250"))
    assert read_tuples(tmp_path / "a", src="ru", tgt="pl") == [("Книга.", "Książka.")]


def test_table_in_languages_with_two_code_pages_requires_encoding(tmp_path):
    with pytest.raises(UserError, match="not utf-8 text.*`encoding`"):
        read_pairs(write_file(tmp_path / "a.tsv", "Книга.\tKsiega.".encode("cp1251")), "ru", "pl")


@pytest.mark.parametrize(
    ("file_encoding", "encoding"),
    [("koi8-r", "KOI8_R"), ("utf-8", "koi8-r"), ("utf-16-le", "utf-16-le"), ("iso8859-5", "ISO-8859-5")],
)
def test_encoding_option_decodes_files_that_are_not_utf8(tmp_path, file_encoding, encoding):
    path = write_file(tmp_path / "a.tsv", "en\tru\nA book.\tКнига.\n".encode(file_encoding))
    assert read_tuples(path, tgt="ru", encoding=encoding) == [("A book.", "Книга.")]


@pytest.mark.parametrize("encoding", ["klingon", "base64", 8])
def test_unknown_encoding_is_rejected(encoding):
    with pytest.raises(UserError, match="unknown encoding"):
        read_pairs(PAIRS, encoding=encoding)


def test_utf8_with_one_code_page_line_is_rejected(tmp_path):
    content = "A book.\tКнига.\n".encode() + "Yes.\tДа.\n".encode("cp1251")
    with pytest.raises(UserError, match="line 1: a mixture"):
        read_pairs(write_file(tmp_path / "a.tsv", content), tgt="ru")


@pytest.mark.parametrize("name", ["a.tsv.gz", "a.jsonl.gz", "a.json.gz", "a.tmx.gz"])
def test_gigabyte_line_is_rejected_while_reading(tmp_path, name):
    path = write_file(tmp_path / name, gzip.compress(b"<tmx>") + gzip.compress(b"a" * 10**6) * 1000)
    tracemalloc.start()
    with pytest.raises(UserError, match="line 1: longer than the limit"):
        read_pairs(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50_000_000


def test_control_characters_are_escaped():
    assert text_files.escape_control_characters("\x1b[31mé\x9b\u202e\u200c") == "\\x1b[31mé\\x9b\\u202e\u200c"
