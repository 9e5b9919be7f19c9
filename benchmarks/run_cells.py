"""Execute one notebook's code cells in this process, with neither Jupyter nor nbdev: `run_cells.py NOTEBOOK`."""

import json
import linecache
import os
import re
import sys
import types
from pathlib import Path

SKIP_DIRECTIVE = re.compile(r"^#\| *(slow|eval: *false)", re.MULTILINE)


def run_cells(notebook: Path) -> None:
    """Run the cells that `nbdev_test` runs, in the notebook's directory. A traceback names the failing cell's id."""
    cells = json.loads(notebook.read_bytes())["cells"]
    os.chdir(notebook.parent)
    os.environ["MPLBACKEND"] = "agg"
    module = sys.modules["__main__"] = types.ModuleType("__main__")  # as in a kernel, so that classes can be pickled
    for cell in cells:
        source, filename = "".join(cell["source"]), f"{notebook.name}, cell {cell['id']}"
        if cell["cell_type"] == "code" and not SKIP_DIRECTIVE.search(source):
            linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
            exec(compile(source, filename, "exec"), vars(module))


if __name__ == "__main__":
    script = sys.modules["__main__"]  # keeps this module alive once `run_cells` replaces it
    run_cells(Path(sys.argv[1]).resolve())
