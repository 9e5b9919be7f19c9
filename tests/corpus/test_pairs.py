"""Whitespace handling in pairs, the hold-out split and the alignment check."""

import os
import subprocess
import sys
from random import Random

import pytest
from corpus_samples import FORMATS, make_numbered_pairs, write_file

from annotated_transformer.corpus.pairs import Pairs, check_alignment, count_overlap, hold_out
from annotated_transformer.data.toy import toy_pairs
from annotated_transformer.errors import UserError
from annotated_transformer.support.sources import read_pairs, read_training


@pytest.fixture(params=["excel.txt", "plain.csv", "book.xlsx"])
def whitespace_pairs(request, tmp_path):
    rows = [("en", "fr"), (" One\ntwo ", "Un\tdeux"), ("Alone", ""), (" ", "Seul"), ("a\u2028b", "c")]
    return read_pairs(write_file(tmp_path / request.param, FORMATS[request.param](rows)))


def test_tabs_and_line_breaks_become_spaces(whitespace_pairs):
    assert whitespace_pairs.sources == ["One two", "a b"]
    assert whitespace_pairs.targets == ["Un deux", "c"]


def test_pairs_with_empty_side_are_counted(whitespace_pairs):
    assert whitespace_pairs.empty == 2


@pytest.mark.parametrize(("pair_count", "expected_size"), [(2, 1), (19, 1), (400, 20), (30_000, 1000)])
def test_held_out_size_is_five_percent_up_to_1000(pair_count, expected_size):
    train, valid = read_training(make_numbered_pairs(pair_count))
    assert (len(train), len(valid)) == (pair_count - expected_size, expected_size)


def test_held_out_rows_match_release():
    rows = make_numbered_pairs(200)
    expected_indices = [0, 8, 14, 15, 46, 74, 96, 102, 165, 197]
    assert read_training(rows)[1].sources == [rows[index][0] for index in expected_indices]


@pytest.fixture(scope="module")
def repeated_source_splits():
    """Split a corpus with three translations of each source, and 200 more copies of one pair."""
    rows = [(source, target + suffix) for source, target in make_numbered_pairs(200) for suffix in "123"]
    return read_training(rows + make_numbered_pairs(1) * 200)


def test_repeated_source_stays_in_one_split(repeated_source_splits):
    train, valid = repeated_source_splits
    assert set(train.sources).isdisjoint(valid.sources)


def test_frequent_source_does_not_dominate_held_out_set(repeated_source_splits):
    assert list(map(len, repeated_source_splits)) == [758, 42]


def test_hold_out_rejects_single_distinct_source():
    with pytest.raises(UserError, match="two different source sentences"):
        read_training(make_numbered_pairs(1) * 3)


def test_hold_out_is_independent_of_hash_seed_and_row_order():
    rows = make_numbered_pairs(200)
    program = (
        "from annotated_transformer.support.sources import read_training\n"
        f"print(sorted(read_training({rows[::-1]})[1].sources))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output == f"{sorted(read_training(rows)[1].sources)}\n"


def build_pairs(rows):
    return Pairs("example", *map(list, zip(*rows)))


@pytest.fixture(scope="module")
def variant_pairs():
    return build_pairs((f"It{mark}s room {index}.", f"Salle {index}.") for index in range(200) for mark in "'’")


def test_hold_out_keeps_spelling_variants_together(variant_pairs):
    train, valid = hold_out(variant_pairs)
    assert (len(train), len(valid)) == (380, 20)
    assert set(train.targets).isdisjoint(valid.targets)


def test_legacy_splits_match_release_after_two_hold_outs(variant_pairs):
    remainder, _ = hold_out(variant_pairs, "test")
    _, valid = hold_out(remainder)
    expected_sources = ["It’s room 8.", "It’s room 42.", "It’s room 52.", "It's room 55."]
    assert valid.legacy_split.sources[:4] == expected_sources


def test_count_overlap_compares_normalized_sources():
    held_out = build_pairs([("It’s  café.", "a"), ("It's cafe\u0301.", "b"), ("Other.", "c")])
    assert count_overlap(build_pairs([("It's café.", "d")]), held_out) == 2


@pytest.fixture(scope="module")
def toy_rows():
    return toy_pairs("train")[:1000]


@pytest.mark.parametrize(("row_count", "lost_index", "expected_range"), [(50, 0, "1 to 49"), (1000, 555, "556 to 666")])
def test_check_alignment_locates_lost_line(toy_rows, row_count, lost_index, expected_range):
    sources, targets = map(list, zip(*toy_rows[:row_count]))
    del targets[lost_index]
    (message,) = check_alignment(build_pairs(zip(sources, targets)))
    assert f"first in pairs {expected_range};" in message


def test_check_alignment_reports_shuffled_targets(toy_rows):
    sources, targets = zip(*toy_rows)
    assert check_alignment(build_pairs(zip(sources, Random(0).sample(targets, len(targets)))))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row_count", [1, 3, 19, 20, 50, 1000])
@pytest.mark.parametrize("sort_key", [lambda row: 0, lambda row: len(row[0]), lambda row: row[0]])
def test_check_alignment_accepts_aligned_rows_in_any_order(toy_rows, row_count, sort_key):
    assert check_alignment(build_pairs(sorted(toy_rows[:row_count], key=sort_key))) == []
