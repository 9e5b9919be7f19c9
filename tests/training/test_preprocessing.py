"""Tokenizer training, the length limit and text normalization."""

import json
from pathlib import Path
from random import Random
from string import ascii_lowercase

import pytest
from tiny import (
    PAIRS,
    assert_same_run,
    call_after_each_step,
    interrupt_at_step,
    read_metrics,
    read_run_config,
    skip_learning_curves,  # noqa: F401
    train_tiny,
    write_tsv,
)

from annotated_transformer import train
from annotated_transformer.corpus.pairs import Pairs
from annotated_transformer.data.toy import toy_pairs
from annotated_transformer.support import sources
from annotated_transformer.training.preprocessing import prepare_corpus, train_tokenizers, widen_vocabulary
from annotated_transformer.training.presets import SMALL, override_settings

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
LARGE_ALPHABET_TABLE = CASES / "en_zh_many_characters.tsv"
VARIANT_PAIRS = [(f"it{mark}s {source}", target) for source, target in PAIRS for mark in "'’"]


def test_pair_over_max_tokens_is_dropped_and_reported_before_the_first_step(tmp_path, capsys):
    data, stderr = [*PAIRS, ("one " * 9, "un"), ("two " * 8, "deux")], []
    with call_after_each_step(lambda trainer: stderr.append(capsys.readouterr().err)):
        train_tiny(tmp_path, data, valid=PAIRS[:2], max_tokens=8, steps=None, epochs=1, quiet=False)
    assert "32 pairs read, 31 kept" in stderr[0]
    assert "1 over the limit of 8 tokens" in stderr[0]
    assert read_metrics(tmp_path)[-1]["tokens"] == 15 * 4 + 15 * 7 + 2  # every kept target once, with its [EOS]


def test_vocabulary_excludes_validation_only_words(tmp_path):
    languages = train_tiny(tmp_path, valid=[("one zebra zebra.", "un zèbre zèbre.")], steps=1).languages
    words = {*languages.src_tokenizer.get_vocab(), *languages.tgt_tokenizer.get_vocab()}
    assert {"▁one", "▁un"} <= words
    assert not {"▁zebra", "▁zèbre"} & words


@pytest.mark.parametrize("overrides", [{}, {"tokenizer": "bpe", "vocab_size": 40}], ids=["word", "bpe"])
def test_invisible_characters_do_not_affect_training(tmp_path, overrides):
    with_invisible = [
        (source.replace("three", "th\u00adree"), "\u200e" + target.replace(" ", "\u200b ")) for source, target in PAIRS
    ]
    train_tiny(tmp_path / "with_invisible", with_invisible, valid=PAIRS[:4], **overrides)
    train_tiny(tmp_path / "typed", PAIRS, valid=PAIRS[:4], **overrides)
    assert_same_run(tmp_path / "with_invisible", tmp_path / "typed")


@pytest.mark.parametrize(
    ("options", "expected_exact", "expected_note"),
    [([], 100, "normalized for scoring"), (["--as-typed"], 0, "scored as typed")],
)
def test_evaluate_reports_how_curly_references_are_scored(tmp_path, run_cli, options, expected_exact, expected_note):
    data = write_tsv(tmp_path / "test.tsv", [("I am cold.", "J’ai froid.")])
    _, stdout, stderr = run_cli("evaluate", "--data", data, "--json", *options)
    assert json.loads(stdout)["exact"] == expected_exact
    assert f"1 references are {expected_note}" in stderr


@pytest.mark.parametrize(("valid", "has_overlap"), [(None, False), (VARIANT_PAIRS[1:6:2], True)])
def test_train_reports_overlap_with_validation(tmp_path, capsys, valid, has_overlap):
    train_tiny(tmp_path, VARIANT_PAIRS[::2] if valid else VARIANT_PAIRS, valid=valid, steps=1, quiet=False)
    stderr = capsys.readouterr().err
    assert ("overlap" in stderr.replace(str(tmp_path), "")) == has_overlap
    assert ("3 of 3 sources are also in the training set" in stderr) == has_overlap


def test_run_stopped_with_legacy_split_resumes_on_it(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("annotated_transformer.corpus.pairs.normalize_sentence", str)  # as in release 0.1.0
        legacy_sources = sources.read_training(VARIANT_PAIRS)[1].sources
        train_tiny(tmp_path / "uninterrupted", VARIANT_PAIRS)
        with interrupt_at_step(6):
            train_tiny(tmp_path / "resumed", VARIANT_PAIRS)
    assert sources.read_training(VARIANT_PAIRS)[1].sources != legacy_sources
    train_tiny(tmp_path / "resumed", VARIANT_PAIRS, resume=True)
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_small_preset_merges_above_large_alphabet_and_resumes(tmp_path):
    options = {"tgt": "zh", "steps": 2, "d_model": 16, "device": "cpu", "quiet": True}
    with interrupt_at_step(1):
        train(LARGE_ALPHABET_TABLE, tmp_path, **options)
    stored_size = read_run_config(tmp_path)["settings"]["vocab_size"]
    tokenizer = train(LARGE_ALPHABET_TABLE, tmp_path, resume=True, **options).languages.src_tokenizer
    assert tokenizer.encode("The teacher writes").tokens == ["▁The", "▁teacher", "▁writes", "[EOS]"]
    assert tokenizer.get_vocab_size() <= stored_size == read_run_config(tmp_path)["settings"]["vocab_size"]


def test_small_alphabet_leaves_vocab_size_unchanged():
    assert widen_vocabulary(SMALL, sources.read_pairs("toy", split="valid")) == SMALL


@pytest.mark.parametrize(("options", "has_note"), [([], False), (["--set", "vocab_size=512"], True)])
def test_corpus_reports_vocabulary_without_merges(run_cli, options, has_note):
    _, stdout, _ = run_cli("corpus", LARGE_ALPHABET_TABLE, "--tgt", "zh", *options)
    assert ("BPE learned no merges" in stdout) == has_note


def test_unbroken_words_are_cut_before_bpe_training():
    """BPE training is quadratic in the length of a pre-token."""
    word = "".join(Random(0).choices(ascii_lowercase, k=90_000))
    pairs = Pairs("example", [word, "a b"], ["x", "y z"])
    languages = train_tokenizers(pairs, override_settings(SMALL, vocab_size=100))
    assert max(len(piece) for piece, _ in languages.src_tokenizer.pre_tokenizer.pre_tokenize_str(word)) == 101
    assert prepare_corpus(pairs, languages).too_long_count == 1


@pytest.mark.parametrize("offset", [0, 1])
def test_corpus_warns_about_shifted_files(tmp_path, run_cli, offset):
    english, french = zip(*toy_pairs("valid")[:100])
    status, _, stderr = run_cli("corpus", write_tsv(tmp_path / "pairs.tsv", zip(english, french[offset:])))
    assert status == 0
    assert ("warning:" in stderr) == ("lengths do not correlate" in stderr) == bool(offset)


def test_report_truncates_long_sentence_without_spaces(run_cli, tmp_path):
    (path := tmp_path / "pairs.tsv").write_text(f"en\tth\nThe teacher.\t{'ครูเห็นปลา' * 8}\n", encoding="utf-8")
    assert f"->  {'ครูเห็นปลา' * 7} [...]" in run_cli("corpus", path, "--tgt", "th")[1]
