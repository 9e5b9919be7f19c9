"""The registry, the public interface of `check`, and the text of its verdicts."""

import inspect
import re

import pytest
import torch
from alternative_solutions import MyFeedForward, my_positions
from printed_exercises import PRINTED_BY_NAME, execute_cell, load_solution

from annotated_transformer import check
from annotated_transformer.exercises.checker import EXERCISES, grade_answer

RELEASED_NAMES = """
    my_attention my_multi_head my_positions my_causal_mask my_padding_mask my_layer_norm my_add_and_norm my_load
    my_split my_read_table my_pair_lines my_known_words my_detokenise my_batch
    my_smoothed_loss my_schedule my_accumulate my_resume my_orthogonalise
    my_cached_step my_beam_search my_translate_lines my_bleu my_draw my_mean_map
"""


def make_inverted_mask(length):
    return torch.ones(length, length, dtype=torch.bool).triu(1)


def make_banded_mask(length):
    return torch.ones(length, length, dtype=torch.bool).tril().triu(-1)


def test_registry_contains_released_names():
    assert set(RELEASED_NAMES.split()) <= EXERCISES.keys()


def test_check_has_released_parameters():
    assert list(inspect.signature(check).parameters) == ["function", "exercise", "explain"]


def test_check_prints_summary_diagnosis_and_evidence(capsys):
    verdict = check(make_inverted_mask, "my_causal_mask")
    assert capsys.readouterr().out == f"{verdict.summary}\n{verdict.diagnosis}\n{verdict.evidence}\n"


def test_unknown_fault_has_no_diagnosis():
    assert grade_answer(make_banded_mask, "causal_mask").diagnosis is None


def test_unknown_fault_reports_smallest_failing_input():
    expected_pattern = r"length = 3\n  expected .*\[ True,  True,  True\]\].*actual .*\[False,  True,  True\]\]"
    assert re.search(expected_pattern, grade_answer(make_banded_mask, "causal_mask").evidence, re.DOTALL)


def test_large_tensor_reports_index_of_largest_error():
    def make_corrupted_table(length, d_model):
        table = my_positions(length, d_model)
        table[200:201, 5:6] += 1
        return table

    assert "largest error at (200, 5)" in grade_answer(make_corrupted_table, "my_positions").evidence


def test_exception_reports_source_line():
    def my_layer_norm(x):
        return x.no_such_method()

    assert re.search(r"AttributeError.*\n +at: return x.no_such_method", grade_answer(my_layer_norm).evidence)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        pytest.param((print, "my_atention"), "did you mean 'my_attention'", id="misspelled_name"),
        pytest.param((lambda: None,), 'check(function, "my_attention")', id="unnamed_function"),
        pytest.param((MyFeedForward(2, 2),), "the class itself", id="instance"),
        pytest.param((torch.ones(2),), "the function itself", id="not_callable"),
        pytest.param((lambda length: None, "my_causal_mask"), "returns None", id="no_return_value"),
    ],
)
def test_usage_error_is_explained(arguments, expected_text):
    assert expected_text in grade_answer(*arguments).summary


@pytest.mark.parametrize("name", ["MyFeedForward", "my_feed_forward", "feed_forward"])
def test_class_exercise_is_found_by_any_spelling(name):
    assert grade_answer(MyFeedForward, name)


def test_exception_in_forward_reports_source_line():
    class Faulty(MyFeedForward):
        def forward(self, x):
            return self.w_2(x)

    assert re.search(r"RuntimeError.*\n +at: return self.w_2", grade_answer(Faulty, "MyFeedForward").evidence)


def test_unwritten_dependency_is_named():
    stub = "def my_attention(q, k, v, mask):\n    raise NotImplementedError\n"
    answer = execute_cell(stub + PRINTED_BY_NAME["MyMultiHeadAttention"].solution)["MyMultiHeadAttention"]
    assert grade_answer(answer).summary == "MyMultiHeadAttention needs my_attention, which is not written yet."


def test_gradient_evidence_shows_only_failing_parameters():
    answer = load_solution("MyFeedForward", ".relu()", ".relu().detach()")
    assert re.findall(r"(\S+): \[", grade_answer(answer).evidence) == ["x", "w_1.weight"] * 2
