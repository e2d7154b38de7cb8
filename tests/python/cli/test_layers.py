"""Imports point one way."""

import ast
from pathlib import Path

import pytest

import rankscope

PACKAGE = Path(rankscope.__file__).parent
EVERYWHERE = {"errors", "_version"}
MAY_IMPORT = {
    "wire": set(),
    "store": set(),
    "model": {"store"},
    "analysis": {"model", "store"},
    "views": {"analysis", "doctor", "model", "store"},
    "importers": {"store"},
    "collect": {"store", "wire"},
    "doctor": {"collect", "launch", "wire"},
    "record": set(),
    "launch": set(),
    "server": {"analysis", "collect", "store", "views"},
    "cli": {"analysis", "collect", "doctor", "importers", "launch", "server", "store", "views"},
    "errors": set(),
    "_version": set(),
}


def layer_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in modules if name.startswith("rankscope."))


@pytest.mark.parametrize(
    "layer", sorted({layer_of(path) for path in PACKAGE.rglob("*.py")} - {"__init__", "__main__"})
)
def test_a_layer_imports_only_those_below_it(layer):
    for path in PACKAGE.rglob("*.py"):
        if layer_of(path) == layer:
            assert set(imported_layers(path)) <= MAY_IMPORT[layer] | EVERYWHERE | {layer}, path


def test_every_public_name_can_be_imported():
    assert all(getattr(rankscope, name) for name in rankscope.__all__)
