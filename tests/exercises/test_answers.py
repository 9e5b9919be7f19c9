"""Answers that travel between chapters in saved notebooks, and the bundled weights running on them."""

import re

import pytest
import torch
from printed_exercises import PRINTED_BY_NAME, load_solution, save_answers

from annotated_transformer import Translator, UserError, check
from annotated_transformer.exercises.answers import (
    NOTEBOOKS,
    SENTENCES,
    is_reference,
    load_answer,
    load_bundled_weights,
    translate_with_answers,
)

SOLUTIONS = {name: PRINTED_BY_NAME[name].solution for name in NOTEBOOKS}
ATTENTION = SOLUTIONS["my_attention"]
HELPERS = "import operator\nPOWER = 0.5\ndef get_scale(d_k): return operator.pow(d_k, POWER)\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def translator():
    return Translator.load(device="cpu")


def parse_used_names(output):
    return re.search("running on your (.*):", output)[1].split(", ")


def test_notebook_table_matches_the_chapters():
    assert {name: PRINTED_BY_NAME[name].path.name for name in NOTEBOOKS} == NOTEBOOKS


@pytest.mark.parametrize("chapter", [1, 2, 3, 4, 5, 6, 13])
def test_chapter_translates_on_all_answers_so_far(chapter, translator, tmp_path, capsys):
    save_answers(tmp_path, SOLUTIONS)
    translate_with_answers({}, chapter)
    output = capsys.readouterr().out
    assert parse_used_names(output) == [name for name, filename in NOTEBOOKS.items() if int(filename[:2]) <= chapter]
    assert re.findall("->  (.*)", output) == translator.translate(SENTENCES, beam_size=1)


def test_bundled_weights_give_the_bundled_log_probabilities(translator):
    src, tgt = torch.tensor([[40, 500, 2, 0], [7, 8, 900, 2]]), torch.tensor([[1, 60, 700], [1, 9, 10]])
    with torch.no_grad():
        actual = load_bundled_weights(load_solution("MyTransformer"))(src, tgt)
        torch.testing.assert_close(actual, translator.model(src, tgt), atol=1e-3, rtol=1e-3)


def test_missing_notebooks_are_listed(capsys):
    translate_with_answers({}, 3)
    assert "my_positions, MyEmbedding: 03_embeddings.ipynb is not in the working directory" in capsys.readouterr().out


def test_running_chapter_takes_precedence_over_its_saved_file(tmp_path, capsys):
    save_answers(tmp_path, {"my_attention": "def my_attention(q, k, v, mask=None): raise NotImplementedError"})
    translate_with_answers({"my_attention": load_solution("my_attention")}, 1)
    assert parse_used_names(capsys.readouterr().out) == ["my_attention"]


def test_answer_runs_inside_the_references_of_skipped_exercises(tmp_path, capsys):
    save_answers(
        tmp_path, {name: SOLUTIONS[name] if name in ("my_attention", "MyTransformer") else "" for name in SOLUTIONS}
    )
    translate_with_answers({}, 6)
    assert parse_used_names(capsys.readouterr().out) == ["my_attention", "MyTransformer"]


def test_answer_that_is_not_called_gets_no_credit(capsys):
    module = load_solution("MyMultiHeadAttention", "my_attention", "scaled_dot_product_attention")
    translate_with_answers({"my_attention": load_solution("my_attention"), "MyMultiHeadAttention": module}, 2)
    assert "not called by your later answers: my_attention" in capsys.readouterr().out


def test_long_sentence_is_refused():
    with pytest.raises(UserError, match="at most 100 tokens"):
        translate_with_answers({"my_attention": load_solution("my_attention")}, 1, "cat " * 200)


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(f"%time 1\n{ATTENTION}\ncheck(my_attention)", id="magic_and_call"),
        pytest.param(f"unused = 1 / 0\nscores = 1 / 0\n{ATTENTION}", id="unrelated_statements"),
        pytest.param(f"def my_attention(): pass\n{ATTENTION}", id="redefinition"),
        pytest.param(
            HELPERS + ATTENTION.replace("q.size(-1) ** 0.5", "get_scale(q.size(-1))"),
            id="helpers",
        ),
    ],
)
def test_saved_answer_is_loaded(source, tmp_path):
    save_answers(tmp_path, {"my_attention": source})
    assert not is_reference(load_answer("my_attention"))


@pytest.mark.parametrize(
    ("source", "expected_reason"),
    [
        pytest.param(ATTENTION.replace("dim=-1", "dim=-2"), "not solved", id="wrong"),
        pytest.param("def my_attention(", "does not define it", id="syntax_error"),
        pytest.param("my_attention = 1 / 0", "ZeroDivisionError", id="exception"),
    ],
)
def test_unusable_answer_is_replaced_by_the_reference(source, expected_reason, tmp_path, capsys):
    save_answers(tmp_path, {"my_attention": source})
    assert is_reference(load_answer("my_attention"))
    assert expected_reason in capsys.readouterr().out


def test_damaged_notebook_is_replaced_by_the_reference(tmp_path):
    (tmp_path / NOTEBOOKS["my_attention"]).write_text("{")
    assert is_reference(load_answer("my_attention"))


@pytest.mark.parametrize("name", [name for name in NOTEBOOKS if name != "my_greedy_search"])
def test_reference_passes_its_exercise(name):
    assert check(load_answer(name), name)


def test_unknown_component_is_refused():
    with pytest.raises(UserError, match="did you mean 'my_attention'"):
        load_answer("my_atention")


def test_reading_answers_changes_no_file(tmp_path):
    save_answers(tmp_path, SOLUTIONS)
    expected_files = {path: path.read_bytes() for path in tmp_path.rglob("*")}
    translate_with_answers({}, 2)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*")} == expected_files


def test_translating_preserves_random_state():
    expected_state = torch.get_rng_state()
    translate_with_answers({"my_attention": load_solution("my_attention")}, 1)
    assert torch.equal(torch.get_rng_state(), expected_state)
