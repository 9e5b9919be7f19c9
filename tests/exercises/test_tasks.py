"""The task modules against the notebooks: starters fail, solutions pass, and known faults are diagnosed."""

import builtins
import json
import re
import symtable
import sys
from functools import cache

import alternative_solutions
import pytest
from fault_mutations import FAULT_MUTATIONS, VALID_MUTATIONS
from printed_exercises import (
    EXTRA_PATH,
    PRINTED_BY_NAME,
    PRINTED_EXERCISES,
    ROOT,
    execute_cell,
    load_solution,
    read_exercises,
    save_answers,
)

from annotated_transformer import check
from annotated_transformer.exercises.answers import find_global_reads, read_statements
from annotated_transformer.exercises.checker import EXERCISES, grade_answer
from annotated_transformer.exercises.grading import isolate_state

STUB_NAMES = [name for name, exercise in PRINTED_BY_NAME.items() if "### Write it" in exercise.task]
BUG_NAMES = [name for name in PRINTED_BY_NAME if name not in STUB_NAMES]
STARTER_CHECKSUMS = json.loads((ROOT / "tests/exercises/starter_checksums.json").read_bytes())
INVALID_ANSWERS = {
    "none": lambda *_: None,
    "string": lambda *_: "?",
    "exception": lambda *_: 1 / 0,
    "no_parameters": lambda: 0,
    "exit": lambda *_: sys.exit(),
    "identity": lambda *inputs: inputs,
}
IN_PLACE_NAMES = ("my_load", "my_accumulate")  # these modify the model, so doing nothing is a known fault

for_each_exercise = pytest.mark.parametrize("name", EXERCISES)


@cache
def diagnose_mutations(name):
    """(expected substring, actual diagnosis) for each mutation of the solution of `name`."""
    return [
        (substring, grade_answer(load_solution(name, *replacements)).diagnosis or "")
        for substring, *replacements in FAULT_MUTATIONS[name]
    ]


@cache
def grade_invalid_answers(name):
    return {label: grade_answer(answer, name) for label, answer in INVALID_ANSWERS.items()}


def get_known_diagnoses(name):
    with isolate_state():
        return {diagnosis for stage in EXERCISES[name]().stages for diagnosis in stage.faults}


def grade_starter(name):
    exercise = PRINTED_BY_NAME[name]
    if exercise.starter_checksum != STARTER_CHECKSUMS[name]:
        pytest.skip(f"{name} has been edited; if this is a new starter, run tests/exercises/printed_exercises.py")
    return grade_answer(execute_cell(exercise.starter)[name])


def test_each_exercise_is_printed_once():
    assert sorted(exercise.name for exercise in PRINTED_EXERCISES) == sorted(EXERCISES)


@pytest.mark.parametrize("name", ["my_load", "my_split", "my_read_table", "my_pair_lines", "my_resume", "my_draw"])
def test_plumbing_exercise_is_outside_the_chapters(name):
    assert PRINTED_BY_NAME[name].path == EXTRA_PATH


def test_each_exercise_is_documented():
    page = (ROOT / "docs/exercises.md").read_text("utf-8")
    assert set(re.findall(r"^\|.*?`([Mm]y\w+)`", page, re.MULTILINE)) == set(EXERCISES)


@for_each_exercise
def test_printed_solution_passes(name):
    assert check(load_solution(name))


@for_each_exercise
def test_alternative_solution_passes(name):
    assert check(getattr(alternative_solutions, name), name)


@for_each_exercise
def test_starter_fails(name):
    assert not grade_starter(name)


@pytest.mark.parametrize("name", STUB_NAMES)
def test_stub_starter_prints_one_line(name, capsys):
    grade_starter(name)
    assert capsys.readouterr().out == f"{name} is not written yet.\n"


@pytest.mark.parametrize("name", BUG_NAMES)
def test_buggy_starter_prints_evidence_without_diagnosis(name, capsys):
    verdict = grade_starter(name)
    expected_lines = [verdict.summary, "Leave out explain=False to be told why.", verdict.evidence]
    assert capsys.readouterr().out == "\n".join(expected_lines) + "\n"


@for_each_exercise
def test_mutation_gets_expected_diagnosis(name):
    assert [(expected, actual) for expected, actual in diagnose_mutations(name) if expected not in actual] == []


@for_each_exercise
def test_each_diagnosis_has_a_mutation(name):
    assert get_known_diagnoses(name) <= {actual for _, actual in diagnose_mutations(name)}


@for_each_exercise
def test_expected_substring_is_unambiguous(name):
    diagnoses = get_known_diagnoses(name)
    for substring, *_ in FAULT_MUTATIONS[name]:
        assert sum(substring in diagnosis for diagnosis in diagnoses) <= 1, substring


@for_each_exercise
def test_invalid_answer_fails_without_raising(name):
    assert [label for label, verdict in grade_invalid_answers(name).items() if verdict] == []


@pytest.mark.parametrize("name", [name for name in EXERCISES if name not in IN_PLACE_NAMES])
def test_invalid_answer_gets_no_diagnosis(name):
    assert [label for label, verdict in grade_invalid_answers(name).items() if verdict.diagnosis] == []


@pytest.mark.parametrize(("name", "replacements"), VALID_MUTATIONS.values(), ids=VALID_MUTATIONS)
def test_unstated_detail_is_not_required(name, replacements):
    assert check(load_solution(name, *replacements))


@for_each_exercise
def test_starter_has_no_nbdev_directive(name):
    assert "#|" not in PRINTED_BY_NAME[name].starter


@for_each_exercise
def test_solution_uses_only_names_that_its_notebook_defines(name, tmp_path):
    exercise = PRINTED_BY_NAME[name]
    save_answers(tmp_path, {other.name: other.solution for other in read_exercises(exercise.path)})
    bindings = set().union(*(names for _, names, _ in read_statements(tmp_path / exercise.path.name)))
    reads = find_global_reads(symtable.symtable(exercise.solution, name, "exec"))
    assert reads - bindings - set(dir(builtins)) == set()


@for_each_exercise
def test_starter_is_followed_by_hint_and_solution(name):
    pattern = r"<details><summary>(\w+)</summary>\n\n.*?\n\n</details>"
    assert re.findall(pattern, PRINTED_BY_NAME[name].details, re.DOTALL) == ["Hint", "Solution"]


@pytest.mark.parametrize("answer", ["def my_causal_mask(length):\n    return 1", "an unfinished (", ""])
def test_saved_answer_does_not_change_the_printed_solutions(answer, tmp_path):
    save_answers(tmp_path, {"my_causal_mask": answer})
    actual, expected = (read_exercises(directory / "04_masks.ipynb") for directory in (tmp_path, ROOT / "nbs"))
    assert [exercise.solution for exercise in actual] == [exercise.solution for exercise in expected]


def test_answer_is_not_exported(tmp_path):
    export = pytest.importorskip("nbdev.export")
    save_answers(tmp_path, {"my_causal_mask": PRINTED_BY_NAME["my_causal_mask"].solution})
    export.nb_export(str(tmp_path / "04_masks.ipynb"), lib_path=tmp_path / "package")
    exported_source = "".join(path.read_text("utf-8") for path in (tmp_path / "package").rglob("*.py"))
    assert "def causal_mask" in exported_source
    assert "def my_" not in exported_source
