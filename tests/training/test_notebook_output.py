"""Training, stopping, running the cell again and resuming, in a real Jupyter kernel."""

import pytest
from tiny import PAIRS, TINY

jupyter_client = pytest.importorskip("jupyter_client")
pytest.importorskip("ipykernel")


@pytest.fixture(scope="module")
def cell_outputs(tmp_path_factory):
    """The output messages of each cell, as (type, content), by the name of the cell."""
    manager, client = jupyter_client.manager.start_new_kernel(300, cwd=tmp_path_factory.mktemp("notebook"))

    def run_cell(code, is_interrupted=False):
        outputs, interrupt_count = [], int(is_interrupted)

        def record_output(message):
            nonlocal interrupt_count
            outputs.append((message["msg_type"], message["content"]))
            if interrupt_count and message["msg_type"] == "update_display_data":  # the first step is done
                interrupt_count -= 1
                manager.interrupt_kernel()

        client.execute_interactive(code, output_hook=record_output, stop_on_error=False, timeout=300)
        return outputs

    try:
        run_cell(f"from annotated_transformer import train\npairs, settings = {PAIRS}, {TINY | {'quiet': False}}")
        long_run = "train(pairs, 'long', **settings | {'steps': 10**6}"
        yield {
            "finished": run_cell("translator = train(pairs, 'short', **settings)"),
            "stopped": run_cell(long_run + ")", is_interrupted=True),
            "repeated": run_cell(long_run + ")"),
            "resumed": run_cell(long_run + ", resume=True)", is_interrupted=True),
        }
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def select_contents(outputs, message_type):
    return [content for output_type, content in outputs if output_type == message_type]


def read_stream(outputs, name):
    return "".join(content["text"] for content in select_contents(outputs, "stream") if content["name"] == name)


def test_report_is_ordinary_output(cell_outputs):
    assert "Finished after 10 steps" in read_stream(cell_outputs["finished"], "stdout")


@pytest.mark.parametrize("cell", ["finished", "stopped", "repeated", "resumed"])
def test_nothing_is_written_to_stderr(cell_outputs, cell):
    assert read_stream(cell_outputs[cell], "stderr") == ""


def test_progress_bar_is_one_display_that_ends_full(cell_outputs):
    (bar,) = select_contents(cell_outputs["finished"], "display_data")
    last_update = select_contents(cell_outputs["finished"], "update_display_data")[-1]
    assert last_update["transient"] == bar["transient"]
    assert last_update["data"]["text/html"].startswith('<progress value="1.000">')


@pytest.mark.parametrize(
    ("cell", "expected_text"),
    [("stopped", "and saved; continue with resume=True, out='long'"), ("repeated", "add resume=True to continue")],
)
def test_stop_and_rerun_each_show_one_line_that_names_resume(cell_outputs, cell, expected_text):
    (error,) = select_contents(cell_outputs[cell], "error")
    (line,) = "\n".join(error["traceback"]).splitlines()
    assert expected_text in line


def test_resume_continues_from_the_saved_step(cell_outputs):
    assert "Resuming from step" in read_stream(cell_outputs["resumed"], "stdout")
