"""Read each exercise's task, starter code and solution from the notebook that prints them.

A reader edits the code cells, so nothing here depends on them: exercises are found by their Markdown cells, and
solutions run in a namespace of their own.
"""

import json
import re
import zlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
CAPSTONE_PATH = ROOT / "nbs/27_capstone.ipynb"
EXTRA_PATH = ROOT / "nbs/exercises/more_exercises.ipynb"
SOLUTION_PATTERN = re.compile(r"<summary>Solution</summary>\n\n```python\n(.*?)\n```\n\n", re.DOTALL)
PRELUDE = """
import csv
import math
from collections import Counter
from random import Random

import torch
import torch.nn.functional as F
from sacrebleu import BLEU
from torch import nn

from annotated_transformer import check, scaled_dot_product_attention
from annotated_transformer.data.tokenizer import EOS, SOS
from annotated_transformer.learning.loss import smoothed_loss
from annotated_transformer.model.masks import PAD
from annotated_transformer.model.multi_head import MultiHeadAttention


def attend_naively(q, k, v, mask=None, *positions):  # for mutations: a softmax without max-subtraction
    exponentials = (q @ k.mT / q.size(-1) ** 0.5).exp() * (1 if mask is None else mask)
    weights = exponentials / exponentials.sum(-1, keepdim=True)
    return weights @ v, weights


class NaiveAttention(MultiHeadAttention):
    attend = staticmethod(attend_naively)
"""


class PrintedExercise(NamedTuple):
    name: str
    path: Path
    task: str
    starter: str  # the code cell that the reader edits
    details: str  # the Markdown cell with the hint and the solution

    @property
    def solution(self):
        return SOLUTION_PATTERN.search(self.details)[1]

    @property
    def starter_checksum(self):
        return zlib.crc32("".join(self.starter.split()).encode())


def read_cells(path):
    return [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(path.read_bytes())["cells"]]


def read_exercises(path):
    task, code_cells = "", []
    for cell_type, source in read_cells(path):
        if cell_type == "code":
            code_cells.append(source)
        elif re.search(r"^### (Write it|Find the bug)", source, re.MULTILINE):
            task, code_cells = source, []
        elif (solution := SOLUTION_PATTERN.search(source)) and (name := re.match(r"\w+ ([Mm]y\w+)", solution[1])):
            yield PrintedExercise(name[1], path, task, "\n".join(code_cells), source)


NOTEBOOK_PATHS = [*sorted(set(ROOT.glob("nbs/[0-9][0-9]_*.ipynb")) - {CAPSTONE_PATH}), EXTRA_PATH]
PRINTED_EXERCISES = [
    exercise for path in NOTEBOOK_PATHS if "-Copy" not in path.name for exercise in read_exercises(path)
]
PRINTED_BY_NAME = {exercise.name: exercise for exercise in PRINTED_EXERCISES}


@cache
def load_namespace():
    """The usual imports, and every printed solution."""
    namespace = {"__name__": "__main__"}
    exec("\n\n".join([PRELUDE, *(exercise.solution for exercise in PRINTED_EXERCISES)]), namespace)
    return namespace


def execute_cell(source):
    """Run `source` in a copy of that namespace, and return the copy."""
    namespace = load_namespace().copy()
    exec(source, namespace)
    return namespace


def load_solution(name, *replacements):
    """The printed solution of exercise `name`, after `replacements`, which alternate old and new text."""
    source = PRINTED_BY_NAME[name].solution
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in source, f"the solution of {name} does not contain {old!r}"
        source = source.replace(old, new)
    return execute_cell(source)[name]


def save_answers(directory, answers):
    """Copy the notebooks of `answers`, source text by exercise name, with each answer in place of its starter."""
    for name, answer in answers.items():
        exercise = PRINTED_BY_NAME[name]
        path = directory / exercise.path.name
        notebook = json.loads((path if path.exists() else exercise.path).read_bytes())
        sources = ["".join(cell["source"]) for cell in notebook["cells"]]
        answer_cell = {"cell_type": "code", "metadata": {}, "source": answer, "outputs": [], "execution_count": None}
        notebook["cells"][sources.index(exercise.task) + 1 : sources.index(exercise.details)] = [answer_cell]
        path.write_text(json.dumps(notebook), "utf-8")


if __name__ == "__main__":  # run this file after changing a starter
    checksums = {exercise.name: exercise.starter_checksum for exercise in PRINTED_EXERCISES}
    Path(__file__).with_name("starter_checksums.json").write_text(json.dumps(checksums, indent=1) + "\n", "utf-8")
