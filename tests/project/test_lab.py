"""The JupyterLab of `make lab` and of the container, started outside a container and driven in headless Chromium."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from repository import ROOT, UNEDITED_NOTEBOOKS, copy_files, read_text

pytest.importorskip("jupyterlab")
playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
TIMEOUT_SECONDS = 120
TIMEOUT_MS = 1000 * TIMEOUT_SECONDS
LAB_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # every cell is in the page, not only those in view
    "apputils-extension/notification": {"fetchNews": "false"},  # no question covers a button
}
CHAPTER_PATH = ROOT / "nbs/20_attention_plots.ipynb"


@contextmanager
def start_server(directory, command, ready_text, **extra_env):
    """Run the Jupyter `command` in `directory` on a free loopback port, and yield the URLs that it prints."""
    for name, value in LAB_SETTINGS.items():
        path = directory / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(value))

    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    command = [sys.executable, *command, "--ip=127.0.0.1", f"--port={port}", "--no-browser"]
    env = {name: value for name, value in os.environ.items() if not name.startswith(("JUPYTER", "MPLBACKEND"))}
    env |= {"JUPYTER_CONFIG_DIR": str(directory / "config"), "JUPYTER_DATA_DIR": str(directory / "data")}
    env |= {"IPYTHONDIR": str(directory / "ipython"), **extra_env}
    log_path = directory / "server.log"
    with (
        log_path.open("w") as file,
        subprocess.Popen(command, cwd=directory, env=env, stdout=file, stderr=file) as server,
    ):
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while ready_text not in log_path.read_text():
                assert server.poll() is None, log_path.read_text()
                assert time.monotonic() < deadline, log_path.read_text()
                time.sleep(0.1)
            urls = re.findall(r"\S+token=\S*", log_path.read_text())
            assert all(url.startswith(f"http://127.0.0.1:{port}/") for url in urls)
            yield urls
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    """The URL in the startup message of the container's server, whose tour notebook has no stored outputs."""
    directory = tmp_path_factory.mktemp("lab")
    tour = json.loads((ROOT / "nbs/index.ipynb").read_bytes())
    for cell in tour["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    (directory / "nbs").mkdir()
    (directory / "nbs/index.ipynb").write_text(json.dumps(tour))
    with start_server(directory, [ROOT / "docker/lab.py", "--allow-root"], "GPU: ", JUPYTER_TOKEN="") as (url,):
        yield url


@pytest.fixture(scope="module")
def checkout_directory(tmp_path_factory):
    paths = [ROOT / "nbs/index.ipynb", CHAPTER_PATH, ROOT / "CONTRIBUTING.md", ROOT / "docker/jupyter_config.py"]
    copy_files(paths, directory := tmp_path_factory.mktemp("checkout"))
    return directory


@pytest.fixture(scope="module")
def make_lab_url(checkout_directory):
    """The URL that the command of `make lab` prints."""
    arguments = re.search(r" jupyter lab (.+)", read_text("Makefile"))[1].split()
    with start_server(checkout_directory, ["-m", "jupyterlab", *arguments], "Control-C") as urls:
        yield urls[0]


@pytest.fixture
def page():
    if CHROMIUM is None:
        pytest.skip("no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        yield page


def test_make_lab_url_opens_the_tour_whose_section_link_scrolls(page, make_lab_url):
    page.goto(make_lab_url)
    page.locator(".jp-Notebook a[href$='#change-the-architecture']").first.click()
    heading = page.locator(".jp-MarkdownViewer h2", has_text="Change the architecture")
    playwright.expect(heading).to_be_in_viewport(timeout=TIMEOUT_MS)
    playwright.expect(page.locator(".jp-MarkdownViewer h1")).not_to_be_in_viewport()


@pytest.mark.skipif(CHAPTER_PATH not in UNEDITED_NOTEBOOKS, reason="the chapter has been edited")
def test_opening_and_saving_a_chapter_changes_no_byte(page, make_lab_url, checkout_directory):
    page.goto(make_lab_url.replace("index.ipynb", CHAPTER_PATH.name))
    page.locator(".jp-Notebook h1", has_text="Looking at attention").click()
    page.locator("#jp-main-statusbar").get_by_text("| Idle").wait_for()
    with page.expect_response(
        lambda response: response.request.method == "PUT" and "/contents/" in response.url
    ) as save:
        page.keyboard.press("ControlOrMeta+s")
    assert save.value.ok
    assert (checkout_directory / "nbs" / CHAPTER_PATH.name).read_bytes() == CHAPTER_PATH.read_bytes()


def test_server_requires_token(server_url):
    def get_status(query):
        connection = HTTPConnection(urlsplit(server_url).netloc, timeout=TIMEOUT_SECONDS)
        connection.request("GET", f"/api/contents?{query}")
        with connection.getresponse() as response:
            return response.status

    assert [get_status(query) for query in ("", "token=wrong", urlsplit(server_url).query)] == [403, 403, 200]


def test_run_all_renders_tour_figure_and_interactive_view(page, server_url):
    page.goto(server_url)
    notebook = page.locator(".jp-Notebook")
    notebook.locator("h1").wait_for()
    page.locator("#jp-main-statusbar").get_by_text("| Idle").wait_for()
    outputs = notebook.locator(".jp-OutputArea-output")
    assert outputs.count() == 0

    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
    error_outputs = notebook.locator("[data-mime-type='application/vnd.jupyter.stderr']")
    last_prompt = notebook.locator(".jp-CodeCell .jp-InputPrompt").last.filter(has_text=re.compile(r"\d"))
    last_prompt.or_(error_outputs).first.wait_for()
    assert error_outputs.all_inner_texts() == []

    playwright.expect(outputs.first).to_contain_text("Le chat noir", timeout=TIMEOUT_MS)
    figure = outputs.locator("img").first
    assert figure.evaluate("image => image.decode().then(() => image.naturalWidth)") > 300
    view = outputs.locator("iframe").first.content_frame
    view.locator("#next").click()
    playwright.expect(view.get_by_role("status")).to_contain_text("to write “Le”", timeout=TIMEOUT_MS)
    assert view.locator("#lines path").count() > 0
