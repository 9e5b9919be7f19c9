"""`python launcher.py FILE COMMAND...` runs the command, and writes its seconds and peak megabytes to the file.

A child process inherits its parent's `ru_maxrss`, so the measuring parent must use little memory.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    start_time = time.perf_counter()
    status = subprocess.call(sys.argv[2:])
    seconds = time.perf_counter() - start_time
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    Path(sys.argv[1]).write_text(json.dumps([round(seconds, 3), round(peak_bytes / 1e6)]))
    sys.exit(status)
