import os
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("RANKSCOPE_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))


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
