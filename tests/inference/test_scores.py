"""BLEU and chrF. Chapter 16 also compares them with a direct computation."""

import subprocess
import sys

import pytest
from sacrebleu import corpus_bleu, corpus_chrf

from annotated_transformer import UserError
from annotated_transformer.inference.scores import score

REFERENCES = ["Le chat noir ne voit pas les petites souris.", "J'ai très froid ce matin.", "Où est la gare ?"]
TRANSLATIONS = [REFERENCES[0], "J'ai froid ce matin.", ""]


def test_identical_sentences_score_100():
    assert score(REFERENCES, REFERENCES)[:3] == pytest.approx((100, 100, 100))


@pytest.mark.parametrize(("field", "compute_metric"), [("bleu", corpus_bleu), ("chrf", corpus_chrf)])
def test_metric_matches_sacrebleu(field, compute_metric):
    expected_score = compute_metric(TRANSLATIONS, [REFERENCES]).score
    assert 0 < getattr(score(TRANSLATIONS, REFERENCES), field) == expected_score < 100


def test_exact_match_rate_counts_blank_translations():
    scores = score(TRANSLATIONS, REFERENCES)
    assert (scores.exact, scores.sentences) == (pytest.approx(100 / 3), 3)


def test_signature_records_default_settings():
    assert score(TRANSLATIONS, REFERENCES).signature.startswith("nrefs:1|case:mixed|eff:no|tok:13a|")


@pytest.mark.parametrize(
    ("language", "expected_tokenizer"), [("ZH", "zh"), ("zh-TW", "zh"), ("jpn", "char"), ("th", "char")]
)
def test_languages_without_spaces_use_character_tokenization(language, expected_tokenizer):
    scores = score(["黑猫看不见小狗"], ["黑猫看不见小老鼠"], language)
    assert scores.bleu > 50
    assert f"tok:{expected_tokenizer}|" in scores.signature


@pytest.mark.parametrize(("translations", "references"), [([], []), (REFERENCES[:2], REFERENCES)])
def test_unequal_or_empty_lists_are_rejected_with_both_counts(translations, references):
    with pytest.raises(UserError, match=f"{len(translations)} translations against {len(references)} references"):
        score(translations, references)


@pytest.mark.parametrize(
    ("translations", "references"),
    [(REFERENCES[0], REFERENCES[0]), (REFERENCES, [[r] for r in REFERENCES]), ([[4, 5]], REFERENCES[:1])],
)
def test_bare_strings_nested_references_and_ids_are_rejected(translations, references):
    with pytest.raises(UserError, match="list of strings"):
        score(translations, references)


def test_scores_and_signature_match_sacrebleu_command(tmp_path):
    for name, lines in {"hypotheses": TRANSLATIONS, "references": REFERENCES}.items():
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    command = "sacrebleu references --input hypotheses --width 3 --format text"
    stdout = subprocess.check_output([sys.executable, "-m", *command.split()], cwd=tmp_path, text=True)
    scores = score(TRANSLATIONS, REFERENCES)
    assert f"{scores.signature} = {scores.bleu:.3f}" in stdout


@pytest.mark.parametrize(
    ("language", "reference"),
    [
        ("lo", "ຄູເຫັນປຶ້ມ"),
        ("km", "ខ្ញុំឃើញសៀវភៅ។"),
        ("my", "ဆရာစာအုပ်ကိုမြင်သည်။"),
        ("bo", "ང་དགེ་རྒན་ཡིན།"),
        ("yue", "老師見到本書。"),
        ("target", "老师看见了书。"),
    ],
)
def test_character_bleu_is_chosen_from_script(language, reference):
    scores = score([reference[:-1]], [reference], language)
    assert 80 < scores.bleu < 100
    assert "tok:char|" in scores.signature


def test_romanized_references_use_word_bleu():
    assert "tok:13a|" in score(["wo kan jian le shu"], ["wo kan jian le shu"], "zh").signature


def test_references_without_4_grams_can_score_100():
    assert score(["Kral geliyor.", "Evet."], ["Kral geliyor.", "Evet."], "tr").bleu == pytest.approx(100)


TYPED_VARIANTS = ["J’ai vu l'été à Paris.", "J'ai vu l'e\u0301te\u0301 a\u0300 Paris.", "J'ai vu l'été à Pa\u00adris."]


@pytest.mark.parametrize("variant", TYPED_VARIANTS)
def test_both_sides_are_normalized(variant):
    normalized = "J'ai vu l'été à Paris."
    scores = score([normalized, variant], [variant, normalized])
    assert scores[:3] == pytest.approx((100, 100, 100))
    assert scores.signature.endswith("|norm:yes")


@pytest.mark.parametrize("variant", TYPED_VARIANTS)
def test_normalize_false_matches_sacrebleu_on_typed_text(variant):
    translations = ["J'ai vu l'été à Paris."]
    scores = score(translations, [variant], normalize=False)
    assert scores.bleu == corpus_bleu(translations, [[variant]]).score < 99
    assert "norm" not in scores.signature
