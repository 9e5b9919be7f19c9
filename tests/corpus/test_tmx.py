"""Translation memories."""

import pytest
from corpus_samples import PAIRS, REVERSED_PAIRS, assert_read_error, format_tmx, read_tuples, write_file

from annotated_transformer.support.sources import read_pairs


@pytest.mark.parametrize("name", ["a.tmx", "a.TMX", "a.tmx.gz", "a.xml"])
def test_tmx_is_read_in_both_directions(tmp_path, name):
    path = write_file(tmp_path / name, format_tmx(PAIRS, ("EN-GB", "fr-FR")))
    assert read_tuples(path) == PAIRS
    assert read_tuples(path, src="fra", tgt="en") == REVERSED_PAIRS


@pytest.mark.parametrize("encoding", ["utf-16", "windows-1252"])
def test_declared_encoding_is_used_and_dtd_is_ignored(tmp_path, encoding):
    prolog = f'<?xml version="1.0" encoding="{encoding}"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    assert read_tuples(write_file(tmp_path / "a.tmx", (prolog + format_tmx(PAIRS)).encode(encoding))) == PAIRS


def test_formatting_codes_and_notes_are_omitted(tmp_path):
    text = format_tmx([("A CAT.", "Un chat.")]).replace("<seg>", "<note>Checked</note><seg>")
    text = text.replace("CAT", "<bpt>&lt;b></bpt><hi>cat</hi><ept>&lt;/b></ept>")
    assert read_tuples(write_file(tmp_path / "a.tmx", text)) == [("A cat.", "Un chat.")]


def test_unit_without_target_language_counts_as_empty(tmp_path):
    pairs = read_pairs(write_file(tmp_path / "a.tmx", format_tmx([*PAIRS, ("Alone.",)])))
    assert (len(pairs), pairs.empty) == (len(PAIRS), 1)


def test_exact_tag_is_preferred(tmp_path):
    path = write_file(tmp_path / "a.tmx", format_tmx([("Car", "Voiture", "Char")], ("en", "fr-FR", "fr-CA")))
    assert read_tuples(path, tgt="fr-ca") == [("Car", "Char")]


INVALID_FILES = {
    "entity.tmx": ('<!DOCTYPE tmx [<!ENTITY a "aaaa">]><tmx>&a;</tmx>', "line 1: the XML entity 'a' is not expanded"),
    "undeclared.tmx": ('<!DOCTYPE tmx SYSTEM "tmx14.dtd"><tmx>&nbsp;</tmx>', "entity 'nbsp' is not expanded"),
    "cut.tmx": (format_tmx(PAIRS)[:-30], "not valid XML.*line"),
    "encoding.tmx": ('<?xml version="1.0" encoding="klingon"?><tmx/>', "not valid XML"),
    "other.xml": ("<xliff/>", "found the root element 'xliff'"),
    "german.tmx": (format_tmx(PAIRS, ("en", "de")), r"no unit has en and fr text.*\['de', 'en'\]"),
    "regions.tmx": (format_tmx([("a", "b", "c")], ("en", "fr-FR", "fr-CA")), "several fr variants"),
    "deep.tmx": ("<tmx>" * 200, "nested over 100 deep"),
    "long.tmx": (format_tmx([("a" * 100_001, "b")]), "a segment longer than the limit"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_error_names_file_and_cause(tmp_path, name):
    assert_read_error(tmp_path / name, *INVALID_FILES[name])
