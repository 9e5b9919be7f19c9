"""Timing a feature through each of its routes: the Python API, a notebook's kernel and the command line."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from jupyter_client.manager import KernelManager

from annotated_transformer.errors import UserError
from benchmarks.results import Measurement
from benchmarks.timing import CLI, measure_process, time_call

ROUTES = ["API", "notebook", "CLI"]
SETUP_CODE = """
from pathlib import Path
from annotated_transformer import Translator, plot_attention
from annotated_transformer.inference.scores import score
from annotated_transformer.training.preprocessing import prepare_corpus, train_tokenizers
from annotated_transformer.support.sources import read_pairs
from benchmarks.corpora import fit_small_settings
translator = Translator.load({model_directory!r})
"""


@dataclass
class Feature:
    name: str
    code: str  # for the API and the notebook, after SETUP_CODE
    arguments: list[object]  # for the command line, in a new process
    stdin: Path | None = None


@contextmanager
def open_kernel(directory: Path) -> Iterator[Callable[[str], None]]:
    """Start a Jupyter kernel with its sockets in `directory`, and yield a function that runs code in it."""
    with ExitStack() as cleanup:
        manager = KernelManager(transport="ipc", ip=str(directory / "kernel"))
        manager.start_kernel(cwd=str(Path.cwd()))
        cleanup.callback(manager.shutdown_kernel, now=True)
        client = manager.blocking_client()
        client.start_channels()
        cleanup.callback(client.stop_channels)
        client.wait_for_ready(60)

        def execute_cell(code: str) -> None:
            reply = client.execute_interactive(code.strip() + ";", output_hook=lambda message: None)["content"]
            if reply["status"] != "ok":
                raise UserError(f"the kernel failed to run {code!r}: {reply['evalue']}")

        yield execute_cell


def measure_features(
    features: list[Feature], routes: list[str], model_directory: str, directory: Path, repeat_count: int = 1
) -> Iterator[Measurement]:
    """Time each feature through each route. The API and the notebook are timed with the model already loaded."""
    namespace: dict[str, Any] = {}
    with open_kernel(directory) as execute_cell:
        runners: dict[str, Callable[[str], None]] = {
            "API": lambda code: exec(code, namespace),
            "notebook": execute_cell,
        }
        for run_code in runners.values():
            run_code(SETUP_CODE.format(model_directory=model_directory))
        for feature, route in product(features, routes):
            if route == "CLI":
                usages = [measure_process(*CLI, *feature.arguments, stdin=feature.stdin) for _ in range(repeat_count)]
                seconds = [usage.seconds for usage in usages]
                note = f"peak {max(usage.peak_megabytes for usage in usages):,} MB"
            else:
                seconds = [round(time_call(partial(runners[route], feature.code)), 4) for _ in range(repeat_count)]
                note = ""
            yield Measurement("features", f"{feature.name}, {route}: seconds", seconds, note=note)
