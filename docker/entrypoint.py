"""The container's entry point: run a command as the owner of the checkout, and never as root."""

import os
import subprocess
import sys
from pathlib import Path

APP_DIRECTORY = Path("/app")
READER_ID = 1000  # the uid and gid of the image's `reader` user


def build_setpriv_prefix(uid: int, gid: int, dac_override: bool = False) -> list[str]:
    """Return the argv prefix that runs a command as `uid` and `gid`. `dac_override` keeps CAP_DAC_OVERRIDE."""
    prefix = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs"]
    if dac_override:
        # Without the secure bit, access(2) disregards the capability, and Jupyter opens every notebook read-only.
        prefix += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override", "--securebits=+no_setuid_fixup"]
    return [*prefix, "--"]


def prepare_privilege_drop(uid: int, gid: int, checkout: Path, passwd_path: Path = Path("/etc/passwd")) -> list[str]:
    """Set up the user for a `checkout` owned by `uid` and `gid`, and return the argv prefix that drops root."""
    if uid != 0:
        has_entry = any(line.split(":")[2] == str(uid) for line in passwd_path.read_text().splitlines())
        if not has_entry and os.access(passwd_path, os.W_OK):
            with passwd_path.open("a") as file:
                file.write(f"host:x:{uid}:{gid}::{Path.home()}:/bin/bash\n")
        return build_setpriv_prefix(uid, gid)
    # Docker Desktop reports a mount as owned by root, but any user can write to it.
    reader_prefix = build_setpriv_prefix(READER_ID, READER_ID)
    if subprocess.run([*reader_prefix, "test", "-w", checkout]).returncode == 0:
        return reader_prefix
    # Under a rootless engine uid 0 maps to the host's user, who can edit new files if they are group-writable.
    os.umask(0o002)
    return build_setpriv_prefix(READER_ID, gid, dac_override=True)


def main(command: list[str], checkout: Path = APP_DIRECTORY) -> int:
    if not (checkout / "annotated_transformer").is_dir():
        message = f"{checkout} is not a checkout of annotated-transformer: mount other directories elsewhere"
        print(message, file=sys.stderr)
        return 2
    stat = checkout.stat()
    prefix = prepare_privilege_drop(stat.st_uid, stat.st_gid, checkout) if os.geteuid() == 0 else ["env", "--"]
    os.execvp(prefix[0], [*prefix, *command])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
