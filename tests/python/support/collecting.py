"""Real collectors and workers, as processes."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

from rankscope import open_run

RANKSCOPE = [sys.executable, "-m", "rankscope"]


def wait_until(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return value


def environment(**settings):
    """Ours, with only the given RANKSCOPE_ variables: `environment(exit_ms=100)`."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("RANKSCOPE_")}
    return kept | {f"RANKSCOPE_{name.upper()}": str(value) for name, value in settings.items()}


def free_endpoint():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def rankscope(*args, prefix=(), env=None, **options):
    return subprocess.run(
        [*prefix, *RANKSCOPE, *map(str, args)],
        env=env or environment(),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )


def status_of(*folders):
    with open_run(*folders) as run:
        return run.status()


def query(folder, sql):
    with open_run(folder) as run:
        return [tuple(row.values()) for row in run.sql(sql).to_pylist()]


class Process:
    """A child whose stderr goes to a file, so that it can be read while the child runs."""

    def __init__(self, command, log, env):
        self._log = log
        with open(log, "wb") as stderr:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )

    @property
    def stderr(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, pattern):
        def found():
            has_ended = self.popen.poll() is not None
            match = re.search(pattern, self.stderr)
            assert match or not has_ended, self.stderr
            return match

        return wait_until(found)

    def read_line(self):
        return self.popen.stdout.readline().strip()

    def send_signal(self, number):
        self.popen.send_signal(number)

    def finish(self, status=0):
        """Ends its stdin, and returns what is left on its stdout."""
        output = self.popen.communicate(timeout=120)[0]
        assert self.popen.returncode == status, f"status {self.popen.returncode}: {self.stderr}"
        assert "Traceback" not in self.stderr, self.stderr
        return output

    def totals(self):
        """Of a delivery_worker, once it has stopped."""
        return json.loads(self.finish().splitlines()[-1])

    def stop(self, number=signal.SIGTERM, status=0):
        self.send_signal(number)
        self.popen.wait(120)  # Else the end of its stdin could end it before the signal does.
        self.finish(status)

    def kill(self):
        self.popen.kill()
        with self.popen:
            pass


class Processes:
    """Starts children, and kills those that are left when it is closed."""

    def __init__(self, logs, worker):
        self._logs = logs
        self._worker = worker
        self._started = []

    def start(self, command, env=None):
        log = self._logs / f"{len(self._started)}.log"
        self._started.append(Process(command, log, env or environment()))
        return self._started[-1]

    def collector(self, out, *flags, listen="tcp://127.0.0.1:0", prefix=(), **settings):
        command = [*prefix, *RANKSCOPE, "collect", "--out", out, "--listen", listen, *flags]
        process = self.start(command, environment(**settings))
        process.endpoint = process.wait_for(r"RANKSCOPE_ENDPOINT=(\S+)\n")[1]
        return process

    def worker(self, *args, prefix=(), **settings):
        settings = {"exit_ms": 60_000} | settings
        return self.start([*prefix, self._worker(), *args], environment(**settings))

    def close(self):
        for process in self._started:
            process.kill()


def assert_each_step_once(folder, totals):
    """`totals` are those of workers that recorded steps."""
    found = query(
        folder,
        "SELECT source, count(*), count(DISTINCT step), min(step), max(step) FROM spans"
        " GROUP BY source ORDER BY source",
    )
    recorded = sorted((each["source"], each["recorded"]) for each in totals)
    assert found == [(source, rows, rows, 0, rows - 1) for source, rows in recorded]
    status = status_of(folder)
    assert status.recorded == status.stored == sum(rows for _, rows in recorded)
    assert {source.state for source in status.sources} == {"closed"}
