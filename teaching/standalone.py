"""Write minimal_transformer.py: the model, a training loop and greedy search, copied from the chapters' cells."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

from teaching.chapters import ROOT, find_chapter

OUTPUT_PATH = ROOT / "minimal_transformer.py"
CHAPTER_NUMBERS = [1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13]
HEADER = '''"""The Transformer of "Attention Is All You Need", in one file that needs only PyTorch.

Run it to train a tiny model. `make standalone` generates it from the chapters' cells, so edit those, or a copy.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

UserError = ValueError
'''
EXAMPLE = '''
def sample_batch(row_count: int) -> Batch:
    """An example task: reverse six tokens. Ids 0 to 3 are [PAD], [SOS], [EOS] and [UNK]."""
    tokens, end = torch.randint(4, 20, (row_count, 6)), torch.full((row_count, 1), EOS)
    labels = torch.cat([tokens.flip(1), end], dim=1)
    return Batch(torch.cat([tokens, end], dim=1), shift_right(labels), labels, labels.numel())


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Transformer(ModelConfig(20, 20, d_model=64, d_ff=128, heads=4, encoder_layers=1, decoder_layers=1))
    batches, optimizer = (sample_batch(32) for _ in range(400)), adam(model.parameters(), learning_rate=0.5)
    losses = run_training_loop(model, batches, optimizer, lambda step: paper_schedule(step, 64, 100))
    print(f"loss {losses[0]:.2f} -> {losses[-1]:.2f}")
    for src in sample_batch(5).src:
        print(src.tolist(), "->", naive_greedy_search(model.eval(), src[None]))
'''


def find_names(source: str, context: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name) and type(node.ctx) is context}


def read_definitions(path: Path) -> dict[str, str]:
    """The source of each function, class and upper-case constant that a code cell at `path` defines, by name."""
    definitions = {}
    for cell in json.loads(path.read_bytes())["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] != "code" or not re.match(r"#\| exports?\n|def (run_training_loop|naive_greedy)", source):
            continue
        for node in ast.parse(source).body:
            first_line = min(item.lineno for item in [node, *getattr(node, "decorator_list", [])])
            text = "\n".join(source.splitlines()[first_line - 1 : node.end_lineno])
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                definitions[node.name] = text
            elif isinstance(node, ast.Assign):
                definitions |= dict.fromkeys(filter(str.isupper, find_names(text, ast.Store)), text)
    return definitions


def build_source() -> str:
    """The definitions that `EXAMPLE` needs, directly or not, in reading order and formatted by ruff."""
    chapters = {path.name: read_definitions(path) for path in map(find_chapter, CHAPTER_NUMBERS)}
    definitions = {name: text for chapter in chapters.values() for name, text in chapter.items()}
    required_names, pending_sources = set[str](), [EXAMPLE]
    while pending_sources:
        new_names = (find_names(pending_sources.pop(), ast.Load) & definitions.keys()) - required_names
        required_names |= new_names
        pending_sources += [definitions[name] for name in new_names]
    sections = [HEADER]
    for filename, chapter in chapters.items():
        if texts := dict.fromkeys(text for name, text in chapter.items() if name in required_names):
            sections.append(f"# From {filename}\n" + "\n\n\n".join(texts))
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", OUTPUT_PATH.name]
    source = "\n\n\n".join([*sections, EXAMPLE])
    return subprocess.run(command, input=source, cwd=ROOT, capture_output=True, encoding="utf-8", check=True).stdout


if __name__ == "__main__":
    OUTPUT_PATH.write_text(build_source(), encoding="utf-8", newline="\n")
