import contextlib

import pytest

from support.node import Node


@pytest.fixture
def node(tmp_path, build_dir):
    with contextlib.closing(Node(tmp_path / "node", build_dir)) as node:
        yield node
