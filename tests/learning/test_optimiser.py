"""The learning rate schedules and `set_learning_rate`."""

import pytest
import torch

from annotated_transformer.learning.optimiser import adam, linear_schedule, paper_schedule, set_learning_rate


def test_paper_schedule_peaks_at_last_warmup_step():
    assert max(range(1, 16_001), key=lambda step: paper_schedule(step, 512)) == 4000


def test_paper_schedule_peak_for_base_model():
    assert paper_schedule(4000, 512) == pytest.approx(6.99e-4, abs=5e-7)


@pytest.mark.parametrize("step", [2000, 16_000], ids=["linear-warmup", "inverse-square-root-decay"])
def test_paper_schedule_is_half_of_peak(step):
    assert paper_schedule(step, 512) == pytest.approx(paper_schedule(4000, 512) / 2)


@pytest.mark.parametrize(("progress", "expected_factor"), [(0, 0), (0.05, 1), (1, 0)])
def test_linear_schedule_breakpoints(progress, expected_factor):
    assert linear_schedule(progress) == expected_factor


def test_linear_schedule_maximum_is_one():
    assert max(linear_schedule(step / 200) for step in range(201)) == 1


def test_factors_do_not_compound_across_state_dict_reload():
    optimizer, reloaded_optimizer = (adam([torch.zeros(2, requires_grad=True)], 0.5) for _ in range(2))
    set_learning_rate(optimizer, 0.0)
    reloaded_optimizer.load_state_dict(optimizer.state_dict())
    set_learning_rate(reloaded_optimizer, 0.1)
    assert reloaded_optimizer.param_groups[0]["lr"] == 0.05
