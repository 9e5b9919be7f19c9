"""Resolving corpus names, paths and in-memory data."""

import subprocess
import sys
from pathlib import Path

import pytest

from annotated_transformer.corpus.read_options import ReadOptions
from annotated_transformer.data.toy import toy_pairs
from annotated_transformer.errors import UserError
from annotated_transformer.support import sources
from annotated_transformer.support.sources import read_pairs, read_training


@pytest.fixture(autouse=True)
def isolate_sources(tmp_path, monkeypatch):
    """Run in a temporary directory that holds a few empty files, and fail on any hub request."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sources, "load_hub_splits", lambda *args: pytest.fail("unexpected hub request"))
    for name in ["pairs.tsv", "mine/pairs.tsv"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()


def test_toy_is_read_in_reverse_direction():
    train, valid = read_training("toy", src="fr", tgt="en")
    assert list(zip(train.targets, train.sources)) == toy_pairs("train")
    assert list(zip(valid.targets, valid.sources)) == toy_pairs("valid")


def test_run_directory_named_toy_does_not_shadow_corpus(tmp_path):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/config.json").write_text("{}")
    assert read_pairs("toy").name == "toy (train)"


def test_toy_rejects_other_languages():
    with pytest.raises(UserError, match="toy has en and fr"):
        read_pairs("toy", tgt="de")


@pytest.mark.parametrize(
    "name", ["pairs.tvs", "mine/pairs", "other/pairs.tsv", "data/pairs", "other/train", "./a/b", "a/b/c", "opus_book"]
)
def test_mistyped_path_is_reported_without_hub_request(name):
    with pytest.raises(UserError, match="no such file or directory; (did you mean|the named corpora)"):
        read_pairs(name)


@pytest.mark.parametrize("source", [[], ["ab", "cd"], [("a",)], [("a", None)], None, {"en": ["a"], "fr": ["b"]}])
def test_source_without_pairs_is_rejected(source):
    with pytest.raises(UserError):
        read_pairs(source)


def test_reading_list_imports_neither_torch_nor_datasets():
    program = (
        "import sys; from annotated_transformer.support.sources import read_training\n"
        "read_training([('The cat sleeps.', 'Le chat dort.'), ('The dog eats.', 'Le chien mange.')])\n"
        "print({'torch', 'datasets'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def make_pairs(noun, pair_count=100):
    return [(f"The cat sees {index} {noun}.", f"Le chat voit {index} {noun}.") for index in range(pair_count)]


def write_pairs(name, pairs):
    Path(name).write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    return name


def test_several_sources_are_concatenated_in_order():
    parts = [make_pairs(noun) for noun in ("rats", "lions", "tigres")]
    pairs = read_pairs([write_pairs("a.tsv", parts[0]), Path(write_pairs("b.tsv", parts[1])), parts[2]])
    assert list(zip(pairs.sources, pairs.targets)) == parts[0] + parts[1] + parts[2]


@pytest.mark.parametrize("pair_type", [list, tuple])
def test_pair_of_corpus_names_stays_a_pair(pair_type):
    assert read_pairs([pair_type(["toy", "pairs.tsv"])], columns="1,2").targets == ["pairs.tsv"]


def test_sentence_shared_by_two_sources_falls_on_one_side_of_split():
    train, valid = read_training([make_pairs("rats"), make_pairs("rats", 200)])
    assert len(train) + len(valid) == 300
    assert set(train.sources).isdisjoint(valid.sources)


@pytest.mark.parametrize(("pair_count", "expected_held_out_count"), [(1, 0), (100, 5)])
def test_own_validation_set_is_extended_by_held_out_pairs(pair_count, expected_held_out_count):
    train, valid = read_training(["toy", make_pairs("rats", pair_count)])
    assert len(valid) == len(toy_pairs("valid")) + expected_held_out_count
    assert len(train) == len(toy_pairs("train")) + pair_count - expected_held_out_count


def test_empty_source_among_several_is_rejected():
    with pytest.raises(UserError, match="pairs.tsv: the file is empty"):
        read_pairs(["toy", "pairs.tsv"])


def test_resolved_sources_are_absolute(tmp_path):
    names = sources.resolve_source(["toy", "pairs.tsv", "pairs.tsv,mine/pairs.tsv"], "train", ReadOptions())
    assert names == ["toy", f"{tmp_path}/pairs.tsv", f"{tmp_path}/pairs.tsv,{tmp_path}/mine/pairs.tsv"]


def test_sources_that_include_python_objects_resolve_to_none():
    assert sources.resolve_source(["toy", make_pairs("rats")], "train", ReadOptions()) is None
