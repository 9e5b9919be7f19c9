"""Stored identifiers, the bundled results, and interrupting and resuming a grid."""

import io
import multiprocessing
import shutil
import signal
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import fields, replace
from types import SimpleNamespace

import pytest

from annotated_transformer import UserError
from annotated_transformer.analysis import grid
from annotated_transformer.analysis.experiments import BASELINE, Arm, run_arm
from annotated_transformer.analysis.grid import EXPERIMENTS, compute_design_digest, serialize_arm
from annotated_transformer.cli import main
from annotated_transformer.support.findings import BUNDLED_RESULTS_DIRECTORY, RESULTS_FILE, load_findings, read_results

BUNDLED_RESULTS = read_results(BUNDLED_RESULTS_DIRECTORY)
SHARED_ARM = BASELINE.override(metrics=())
each_experiment = pytest.mark.parametrize("name", EXPERIMENTS)


@each_experiment
def test_design_digest_matches_bundled_results(name):
    assert compute_design_digest(EXPERIMENTS[name]) == BUNDLED_RESULTS["experiments"][name]["settings"]


@each_experiment
def test_bundled_results_have_the_defined_question_corpus_and_labels(name):
    actual, expected = load_findings(name), EXPERIMENTS[name]
    assert actual.question == expected.question
    assert actual.corpus == expected.corpus
    assert list(actual.arms) == list(expected.arms)


@each_experiment
def test_bundled_arms_have_three_seeds(name):
    assert all(outcome["seed"].tolist() == [0, 1, 2] for outcome in load_findings(name).arms.values())


@each_experiment
def test_bundled_arms_searched_at_least_three_rates(name):
    assert all(len(outcome.search) >= 3 for outcome in load_findings(name).arms.values())


@pytest.fixture
def bundled_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "describe_machine", lambda: BUNDLED_RESULTS["machine"])
    shutil.copy(BUNDLED_RESULTS_DIRECTORY / RESULTS_FILE, tmp_path)
    return tmp_path


@each_experiment
def test_replay_reproduces_bundled_run_keys(name, bundled_copy):
    results = grid.ResultsFile(bundled_copy)
    expected_keys = results.experiments[name].pop("arms")
    assert results.replay_experiment(name, EXPERIMENTS[name], seeds=3) == {}
    assert results.experiments[name]["arms"] == expected_keys


def test_resuming_bundled_results_changes_nothing(bundled_copy):
    grid.run_grid([name for name, experiment in EXPERIMENTS.items() if experiment.corpus == "toy"], out=bundled_copy)
    assert read_results(bundled_copy) == BUNDLED_RESULTS


def test_every_built_in_function_has_a_unique_stored_id():
    arms = [arm for experiment in EXPERIMENTS.values() for arm in experiment.arms.values()]
    functions = {function for arm in arms for function in (arm.swap, *arm.metrics) if function}
    assert len({grid.STORED_FUNCTION_IDS[function] for function in functions}) == len(functions)


def test_user_defined_swap_is_stored_under_its_name():
    def custom_swap(model):
        model.eval()

    assert serialize_arm(BASELINE.override(swap=custom_swap))["swap"] == "custom_swap"


def test_every_arm_field_is_serialized():
    assert len(serialize_arm(BASELINE)) == len(fields(Arm))


def test_changed_default_setting_does_not_change_digest(monkeypatch):
    monkeypatch.setattr(grid, "BOOKS", replace(grid.BOOKS, heads=4))
    assert compute_design_digest(EXPERIMENTS["heads"]) == BUNDLED_RESULTS["experiments"]["heads"]["settings"]


def run_command(arguments):
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        status = main(list(map(str, arguments)))
    return SimpleNamespace(status=status, stdout=stdout.getvalue(), stderr=stderr.getvalue())


@pytest.fixture(scope="module")
def command(tmp_path_factory, experiment_pairs):
    """The arguments, apart from --out, for two small experiments that share an arm."""
    data = tmp_path_factory.mktemp("data") / "pairs.tsv"
    data.write_text("".join(f"{source}\t{target}\n" for source, target in experiment_pairs), encoding="utf-8")
    return ["experiments", "one", "two", "--steps", 2, "--seeds", 2, "--jobs", 2, "--data", data]


def run_small_grid(*arguments):
    arms = {"shared": SHARED_ARM, "other": SHARED_ARM.override(heads=1)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(EXPERIMENTS, "one", replace(EXPERIMENTS["heads"], arms={"shared": SHARED_ARM}))
        patch.setitem(EXPERIMENTS, "two", replace(EXPERIMENTS["heads"], arms=arms))
        return run_command(arguments)


@pytest.fixture(scope="module")
def interrupted(command, tmp_path_factory):
    """A grid that received SIGTERM after its first run."""
    directory = tmp_path_factory.mktemp("interrupted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            grid, "log_message", lambda line: line.startswith("run 1,") and signal.raise_signal(signal.SIGTERM)
        )
        result = run_small_grid(*command, "--out", directory)
    runs, children = read_results(directory)["runs"], multiprocessing.active_children()
    return SimpleNamespace(**vars(result), directory=directory, runs=runs, children=children)


@pytest.fixture(scope="module")
def resumed(command, interrupted, tmp_path_factory):
    directory = shutil.copytree(interrupted.directory, tmp_path_factory.mktemp("resumed"), dirs_exist_ok=True)
    result = run_small_grid(*command, "--out", directory)
    runs, text = read_results(directory)["runs"], (directory / RESULTS_FILE).read_text()
    return SimpleNamespace(**vars(result), directory=directory, runs=runs, text=text)


def test_sigterm_exits_with_status_143(interrupted):
    assert (interrupted.status, interrupted.stdout) == (143, "")


def test_sigterm_saves_completed_runs(interrupted):
    assert interrupted.runs
    assert f"{len(interrupted.runs)} runs saved" in interrupted.stderr


def test_sigterm_leaves_no_worker(interrupted):
    assert not interrupted.children


def test_unfinished_experiment_cannot_be_loaded(interrupted):
    with pytest.raises(UserError, match="not finished"):
        load_findings("two", interrupted.directory)


def test_resumed_grid_prints_its_tables(resumed):
    assert resumed.status == 0
    assert repr(load_findings("two", resumed.directory)) in resumed.stdout


def test_resume_keeps_saved_runs(interrupted, resumed):
    assert interrupted.runs.items() <= resumed.runs.items()


def test_resume_executes_only_missing_runs(interrupted, resumed):
    assert resumed.stderr.count("\nrun ") == len(resumed.runs) - len(interrupted.runs)


def test_shared_arm_is_run_once(resumed):
    one, two = (load_findings(name, resumed.directory) for name in ("one", "two"))
    assert one["shared"] == two["shared"]
    assert len(resumed.runs) == sum(len(outcome.search) + 1 for outcome in two.arms.values())


def test_worker_run_matches_in_process_run(resumed, splits):
    outcome = load_findings("two", resumed.directory)["shared"]
    expected_run = run_arm(SHARED_ARM.override(steps=2, seed=1, learning_rate=outcome.rate), splits)
    ignored_timings = {"seconds": 0, "total_seconds": 0}
    assert outcome.runs[1] | ignored_timings == expected_run | ignored_timings


def test_results_file_holds_no_path(resumed, tmp_path_factory):
    assert str(tmp_path_factory.getbasetemp()) not in resumed.text


def test_results_file_holds_no_sentence(resumed, experiment_pairs):
    assert experiment_pairs[0][0] not in resumed.text


def test_finished_grid_is_idempotent(command, resumed):
    result = run_small_grid(*command, "--out", resumed.directory)
    assert (result.status, result.stdout) == (0, resumed.stdout)
    assert (resumed.directory / RESULTS_FILE).read_text() == resumed.text


def assert_rejected(resumed, arguments, expected_message):
    assert expected_message in run_small_grid(*arguments, "--out", resumed.directory).stderr
    assert (resumed.directory / RESULTS_FILE).read_text() == resumed.text


def test_other_settings_are_rejected(command, resumed):
    assert_rejected(resumed, [*command, "--steps", 3], "other settings")


def test_other_machine_is_rejected(command, resumed, monkeypatch):
    monkeypatch.setattr(grid, "describe_machine", lambda: {"processor": "another"})
    assert_rejected(resumed, command, "another machine")


def test_other_data_is_rejected(command, resumed, tmp_path):
    data = tmp_path / "pairs.tsv"
    data.write_text(command[-1].read_text(encoding="utf-8") + "I am cold.\tJ'ai froid.\n", encoding="utf-8")
    assert_rejected(resumed, [*command[:-1], data], "other data")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [(["head"], "did you mean 'heads'"), (["--jobs", 0], "jobs"), (["--seeds", 0], "seeds"), (["--steps", 0], "steps")],
)
def test_invalid_argument_fails_cleanly(tmp_path, run_cli, monkeypatch, splits, arguments, expected_message):
    monkeypatch.setattr(grid, "read_splits", lambda data: splits)
    status, stdout, stderr = run_cli("experiments", *arguments, "--out", tmp_path / "grid")
    assert (status, stdout) == (2, "")
    assert expected_message in stderr
    assert stderr.count("\n") == 1
    assert not (tmp_path / "grid").exists()
