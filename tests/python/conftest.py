import os
import time
from contextlib import closing
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("RANKSCOPE_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))

_COMPUTING_FOLDERS = {
    "engine",
    "cli",
    "export",
    "importers",
    "model",
    "report",
    "store",
    "upkeep",
    "why",
}
_PROCESS_FIXTURES = {"browser", "build_dir", "processes", "program"}
_TIMED_IMPORTS = {"live_run", "subprocess", "wait_until"}


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if (
            item.path.parent.name in _COMPUTING_FOLDERS
            and _PROCESS_FIXTURES.isdisjoint(item.fixturenames)
            and _TIMED_IMPORTS.isdisjoint(vars(item.module))
        ):
            item.add_marker("untimed")
            item.add_marker(pytest.mark.timeout(1200))  # It may get only the idle time of a core.


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(scope="session")
def program():
    """Gives the path of a built program. A missing one is a failure, not a skip."""

    def find(name):
        path = BUILD / "bin" / name
        assert path.exists(), f"{path} is not built: run tests/run"
        return str(path)

    return find


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its exit status, stdout and stderr."""
    from rankscope.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


@pytest.fixture
def out(tmp_path):
    """Where a run folder can go."""
    return tmp_path / "run"


@pytest.fixture
def processes(tmp_path_factory, program):
    """Starts child processes, and kills those that the test leaves."""
    from support.collecting import Processes

    logs = tmp_path_factory.mktemp("logs")
    with closing(Processes(logs, lambda: program("delivery_worker"))) as started:
        yield started


@pytest.fixture
def two_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()
