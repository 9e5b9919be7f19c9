"""Timeouts, crash locations, and isolation of inputs and global state."""

import random
import sys

import alternative_solutions
import numpy as np
import pytest
import torch

from annotated_transformer.exercises.checker import grade_answer
from annotated_transformer.exercises.grading import GradingTimeout, Stage, Trial, isolate_state, limit_cpu_time


def loop_forever(length):
    while True:
        length += 1


def sample_generators():
    return random.random(), np.random.rand(), torch.rand(1).item()


def test_infinite_loop_is_reported():
    assert "Does every loop end?" in grade_answer(loop_forever, "my_causal_mask").summary


def test_timeout_applies_to_decorated_function():
    function = torch.no_grad()(loop_forever)
    with pytest.raises(GradingTimeout), limit_cpu_time(seconds=0):
        function(0)


def test_timeout_restores_trace_function():
    expected_trace = sys.gettrace()
    with pytest.raises(GradingTimeout), limit_cpu_time(seconds=0):
        loop_forever(0)
    assert sys.gettrace() is expected_trace


def test_crash_line_is_in_answer_not_library():
    def choose_item(items):
        return random.choice(items)

    assert Trial(choose_item, Stage([]), {"items": []}).actual.source_line == "return random.choice(items)"


def test_signature_mismatch_has_no_crash_line():
    assert Trial(lambda: None, Stage([]), {"x": 1}).actual.source_line is None


def test_mutating_input_does_not_change_expected_value():
    assert not grade_answer(lambda x: x.zero_(), "my_layer_norm")


def test_mutated_input_is_diagnosed():
    verdict = grade_answer(lambda x: x.copy_(alternative_solutions.my_layer_norm(x).detach()), "my_layer_norm")
    assert "in place" in verdict.diagnosis


def test_grading_restores_random_state():
    with isolate_state():
        expected_samples = sample_generators()
    with isolate_state():
        grade_answer(lambda *_: (sample_generators(), torch.manual_seed(5)), "my_attention")
        assert sample_generators() == expected_samples


def test_grading_computes_gradients_under_inference_mode():
    with torch.inference_mode():
        assert grade_answer(alternative_solutions.my_attention, "my_attention")


def test_grading_restores_gradient_mode():
    with torch.inference_mode():
        grade_answer(alternative_solutions.my_attention, "my_attention")
        assert not torch.is_grad_enabled()
