"""minimal_transformer.py is the chapters' code, needs only PyTorch, and learns."""

import ast
import runpy
import sys

import pytest
import torch

from annotated_transformer import ModelConfig, Transformer
from teaching.standalone import OUTPUT_PATH, build_source

SOURCE = OUTPUT_PATH.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def namespace():
    with torch.random.fork_rng(devices=[]):
        return runpy.run_path(str(OUTPUT_PATH), run_name="__main__")


def test_file_is_up_to_date():
    pytest.importorskip("ruff")
    assert build_source() == SOURCE, "run `make standalone`"


def test_file_imports_only_pytorch_and_the_standard_library():
    imports = [node for node in ast.walk(ast.parse(SOURCE)) if isinstance(node, ast.Import | ast.ImportFrom)]
    packages = {getattr(node, "module", node.names[0].name).partition(".")[0] for node in imports}
    assert packages - sys.stdlib_module_names == {"torch"}


def test_file_has_about_300_lines_that_are_not_blank():
    assert 250 <= sum(bool(line.strip()) for line in SOURCE.splitlines()) <= 350


def test_example_learns_to_reverse_unseen_sequences(namespace):
    torch.manual_seed(1)
    batch = namespace["sample_batch"](20)
    outputs = [namespace["naive_greedy_search"](namespace["model"], src[None]) for src in batch.src]
    assert sum(output == expected for output, expected in zip(outputs, batch.labels.tolist())) >= 18


def test_package_model_gives_the_same_output_with_its_weights(namespace):
    model, batch = Transformer(ModelConfig(**vars(namespace["model"].config))).eval(), namespace["sample_batch"](3)
    model.load_state_dict(namespace["model"].state_dict())
    torch.testing.assert_close(namespace["model"](batch.src, batch.tgt), model(batch.src, batch.tgt))
