"""Single runs, the learning rate search, and a few steps of every arm."""

import json
import math

import pytest
import torch

from annotated_transformer import UserError
from annotated_transformer.analysis.experiments import (
    BASELINE,
    MAX_RATE_COUNT,
    Experiment,
    run_arm,
    run_experiment,
    tune_arm,
)
from annotated_transformer.analysis.grid import EXPERIMENTS
from annotated_transformer.analysis.trainable import SHALLOW

DROPOUT_ARM = BASELINE.override(steps=2, dropout=0.1)
UNIT_RATE_ARM = BASELINE.override(learning_rate=1.0)


def drop_timings(run):
    return {name: value for name, value in run.items() if "seconds" not in name}


@pytest.fixture(scope="module", params=EXPERIMENTS)
def experiment(request):
    return EXPERIMENTS[request.param]


@pytest.fixture(scope="module")
def findings(experiment, experiment_pairs):
    return run_experiment(experiment, experiment_pairs, steps=3, rates=dict.fromkeys(experiment.arms, 0.002))


def test_table_lists_every_arm(experiment, findings):
    assert all(label in repr(findings) for label in experiment.arms)


def test_every_arm_has_finite_test_loss(findings):
    assert all(math.isfinite(outcome.runs[0]["test_loss"]) for outcome in findings.arms.values())


def test_arms_have_distinct_losses(experiment, findings):
    runs = [outcome.runs[0] for outcome in findings.arms.values()]
    assert len({(run["test_loss"], *run["curve"]) for run in runs}) == len(experiment.arms)


def test_steps_argument_scales_each_step_budget(experiment, findings):
    labels = [label for label, arm in experiment.arms.items() if not arm.time_budget_from]
    expected_steps = [6 if "twice the steps" in label else 3 for label in labels]
    assert [findings[label].runs[0]["steps"] for label in labels] == expected_steps


def test_user_defined_swap_is_applied(experiment_pairs):
    def remove_source_positions(model):
        model.src_embedding.positions.table.zero_()

    arm = BASELINE.override(metrics=())
    arms = {"baseline": arm, "ablated": arm.override(swap=remove_source_positions)}
    findings = run_experiment(Experiment("?", arms), experiment_pairs, steps=1, rates=dict.fromkeys(arms, 0.002))
    assert findings["baseline"]["test_loss"] != findings["ablated"]["test_loss"]


@pytest.fixture(scope="module")
def dropout_run(splits):
    return run_arm(DROPOUT_ARM, splits)


def test_run_is_deterministic(dropout_run, splits):
    assert drop_timings(run_arm(DROPOUT_ARM, splits)) == drop_timings(dropout_run)


def test_seed_changes_test_loss(dropout_run, splits):
    assert run_arm(DROPOUT_ARM.override(seed=1), splits)["test_loss"] != dropout_run["test_loss"]


@pytest.mark.parametrize("get_state", [torch.get_num_threads, lambda: torch.get_rng_state().tolist()])
def test_run_restores_global_state(splits, get_state):
    expected_state = get_state()
    run_arm(DROPOUT_ARM.override(metrics=()), splits)
    assert get_state() == expected_state


def test_cpu_seconds_budget_replaces_steps(splits):
    assert run_arm(BASELINE.override(steps=50, cpu_seconds=1e-6, metrics=()), splits)["steps"] == 1


@pytest.fixture(scope="module")
def diverged_run(splits):
    return run_arm(SHALLOW.override(steps=50, learning_rate=1e30), splits)


def test_diverged_run_stops_early(diverged_run):
    assert diverged_run["steps"] < 50


def test_diverged_run_has_no_scores(diverged_run):
    assert not {"valid_loss", "test_loss", "gradients"} & set(diverged_run)


def test_diverged_run_is_strict_json(diverged_run):
    assert json.loads(json.dumps(diverged_run, allow_nan=False)) == diverged_run


@pytest.mark.parametrize("overrides", [{"minutes": 1}, {"schedule": "paper"}, {"average": 5}])
def test_unsupported_setting_is_rejected(overrides):
    with pytest.raises(UserError, match="an arm needs"):
        BASELINE.override(**overrides)


def make_fake_runner(compute_valid_loss):
    """Return a runner whose validation loss is a function of the rate, and whose test loss is its negative."""

    def make_run(settings):
        loss = compute_valid_loss(settings.learning_rate)
        scores = {"valid_loss": loss, "test_loss": -loss} if math.isfinite(loss) else {}
        return {"rate": settings.learning_rate, "seed": settings.seed} | scores

    return lambda arms: [make_run(arm.settings) for arm in arms]


def tune_with_optimum(best_rate):
    return tune_arm(UNIT_RATE_ARM, 3, make_fake_runner(lambda rate: abs(math.log(rate / best_rate))))


@pytest.mark.parametrize(
    ("best_rate", "expected_rates"), [(1, [0.5, 1, 2]), (4, [0.5, 1, 2, 4, 8]), (0.5, [0.25, 0.5, 1, 2])]
)
def test_rate_search_brackets_the_optimum(best_rate, expected_rates):
    outcome = tune_with_optimum(best_rate)
    assert [run["rate"] for run in outcome.search] == expected_rates
    assert not outcome.is_at_boundary


@pytest.mark.parametrize("best_rate", [1, 4, 0.5])
def test_every_seed_runs_at_the_best_rate(best_rate):
    expected_runs = [(best_rate, seed) for seed in range(3)]
    assert [(run["rate"], run["seed"]) for run in tune_with_optimum(best_rate).runs] == expected_runs


def test_rate_search_lowers_the_rate_after_divergence():
    assert tune_arm(UNIT_RATE_ARM, 1, make_fake_runner(lambda rate: math.inf if rate > 0.3 else -rate)).rate == 0.25


def test_unbounded_rate_search_stops_at_max_rate_count():
    outcome = tune_arm(UNIT_RATE_ARM, 1, make_fake_runner(lambda rate: rate))
    assert len(outcome.search) == MAX_RATE_COUNT
    assert outcome.is_at_boundary
