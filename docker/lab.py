"""The container's default command: serve JupyterLab, and print its URL. Arguments are passed to Jupyter."""

import os
import secrets
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

CONFIG_PATH = Path(__file__).with_name("jupyter_config.py")
TOUR_URL_PATH = "lab/tree/nbs/index.ipynb"
JUPYTER_DEFAULTS = {
    "ServerApp": {"ip": "0.0.0.0", "port_retries": 0, "log_level": "WARN"},  # no other port is published
    "LabApp": {"open_browser": False, "log_level": "WARN"},
}
GPU_PROBE_SCRIPT = """
import torch
if torch.cuda.is_available():
    print(", ".join(torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())))
elif torch.version.cuda:
    print(f"none seen. To use one, add --gpus all; the driver must support CUDA {torch.version.cuda}.")
else:
    print("none seen. This image has the CPU-only PyTorch, which is enough for the course.")
"""


def probe_gpus() -> str:
    """Describe the visible GPUs. A subprocess imports PyTorch, so the server holds no CUDA context."""
    result = subprocess.run([sys.executable, "-c", GPU_PROBE_SCRIPT], stdout=subprocess.PIPE, text=True)
    return result.stdout.strip() if result.returncode == 0 else "unknown, because of the error above."


def format_startup_message(port: int, token: str, gpu_status: str, writable: bool) -> str:
    # The published ports are not visible inside the container, so the hint is unconditional.
    message = f"""
The annotated Transformer is ready. Open this link:

    http://127.0.0.1:{port}/{TOUR_URL_PATH}?token={quote(token, safe="")}

If it does not open, start the container again with  -p 127.0.0.1:{port}:{port}
If you published another port, put that one in the link. Ctrl-C twice stops the server.

GPU: {gpu_status}
"""
    if not writable:
        message += "Edits cannot be saved: this user may not write to nbs/. Leave out --user, or mount your checkout.\n"
    return message


def main(arguments: list[str]) -> None:
    from jupyterlab.labapp import LabApp
    from traitlets.config import Config

    # Given a token, Jupyter does not print links of its own, which name the container and fail on the host.
    if not os.environ.get("JUPYTER_TOKEN") and not os.environ.get("JUPYTER_TOKEN_FILE"):
        os.environ["JUPYTER_TOKEN"] = secrets.token_hex(24)
    server = LabApp.initialize_server(argv=[f"--config={CONFIG_PATH}", *arguments], config=Config(JUPYTER_DEFAULTS))
    writable = os.access("nbs", os.W_OK)
    message = format_startup_message(server.port, server.identity_provider.token, probe_gpus(), writable)
    server.io_loop.add_callback(print, message, flush=True)  # runs once the server is listening
    server.start()


if __name__ == "__main__":
    main(sys.argv[1:])
