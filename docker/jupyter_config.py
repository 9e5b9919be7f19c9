"""JupyterLab's settings for `make lab` and the container: start at the tour, and keep notebooks' metadata as it is."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any


def keep_kernel_metadata(model: dict[str, Any], path: str, contents_manager: Any) -> None:
    """Before a save, undo the kernel's additions to a cleaned notebook's metadata, which would show in `git status`."""
    if model["type"] != "notebook":
        return
    with suppress(OSError, ValueError, KeyError):  # a new or unreadable file has no metadata to keep
        saved_metadata = json.loads(Path(contents_manager.root_dir, path).read_bytes())["metadata"]
        metadata = model["content"]["metadata"]
        if (
            "language_info" not in saved_metadata
            and saved_metadata["kernelspec"]["name"] == metadata["kernelspec"]["name"]
        ):
            metadata["kernelspec"] = saved_metadata["kernelspec"]
            metadata.pop("language_info", None)


config = get_config()  # noqa: F821 (Jupyter defines it)
config.LabApp.default_url = "/lab/tree/nbs/index.ipynb"
config.ContentsManager.pre_save_hook = keep_kernel_metadata
