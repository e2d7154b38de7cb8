"""A private LTTng session daemon, tracing to a temporary folder."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

TOOLS = ("lttng", "lttng-sessiond", "babeltrace2")


@contextlib.contextmanager
def lttng_session(program):
    """Yields a function that traces `program ARG`, and gives its output and the events stored."""
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        copy = shutil.copy(program, home)
        # For root, LTTng has only the machine's one daemon. Any other user's lives in LTTNG_HOME.
        options = {
            "env": {**os.environ, "LTTNG_HOME": home, "HOME": home},
            "cwd": home,
            **({"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}),
        }

        def run(*command):
            return subprocess.run(
                command, check=True, capture_output=True, text=True, **options
            ).stdout

        def trace(argument):
            folder = Path(home, "trace")
            lttng = ("lttng", "--no-sessiond")
            run(*lttng, "create", "bench", f"--output={folder}")
            run(*lttng, "enable-channel", "--userspace", "--subbuf-size=1M", "scopes")
            run(*lttng, "enable-event", "--userspace", "--channel=scopes", "bench:*")
            run(*lttng, "start")
            output = run(copy, str(argument))
            run(*lttng, "destroy")
            counts = run("babeltrace2", folder, "-c", "sink.utils.counter", "-p", "step=+0")
            shutil.rmtree(folder)
            return output, int(re.search(r"(\d+) Event messages", counts)[1])

        daemon = subprocess.Popen(["lttng-sessiond", "--no-kernel", "--quiet"], **options)
        try:
            deadline = time.monotonic() + 30
            while not Path(home, ".lttng/client-lttng-sessiond").exists():
                assert time.monotonic() < deadline, "lttng-sessiond did not start"
                time.sleep(0.05)
            yield trace
        finally:
            daemon.terminate()
            daemon.wait()
