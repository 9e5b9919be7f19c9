"""The capstone's cells, with nothing written and with the printed solution."""

import re
from dataclasses import fields
from functools import partial

import pytest
from printed_exercises import CAPSTONE_PATH, SOLUTION_PATTERN, read_cells

from annotated_transformer import ModelConfig, train

CELLS = read_cells(CAPSTONE_PATH)
PROSE = "\n".join(source for cell_type, source in CELLS if cell_type == "markdown")
SOLUTION = SOLUTION_PATTERN.search(PROSE)[1]
DETAILS_INDEX = next(index for index, (_, source) in enumerate(CELLS) if SOLUTION in source)
IMPORTS = next(source for cell_type, source in CELLS if cell_type == "code")
FINAL_CELLS = [source for cell_type, source in CELLS[DETAILS_INDEX:] if cell_type == "code"]


def run_capstone(answer):
    """Run the chapter with `answer` in the reader's cell, on a quarter of the preset's budget."""
    namespace = {"__name__": "__main__"}
    exec(IMPORTS, namespace)
    namespace["train"] = partial(train, steps=450, validations=1, device="cpu")
    exec("\n".join([answer, *FINAL_CELLS]), namespace)
    return namespace


def test_empty_cell_prints_one_line(capsys):
    run_capstone("")
    assert capsys.readouterr().out == "MyTransformer is not written yet.\n"


def test_solution_passes_the_check_and_learns_to_translate(capsys):
    assert run_capstone(SOLUTION)["verdict"]
    assert float(re.search(r"([\d.]+)% exact", capsys.readouterr().out)[1]) > 50


def test_faulty_model_is_not_trained():
    assert "translator" not in run_capstone(SOLUTION.replace("position <= position", "position >= position"))


@pytest.mark.parametrize("name", [field.name for field in fields(ModelConfig)])
def test_contract_names_each_config_field(name):
    assert f"`{name}`" in PROSE
