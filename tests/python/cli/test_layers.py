"""Imports point one way."""

import ast
import re
from pathlib import Path

import pytest

import rankscope
from rankscope.store.schema import TABLES

PACKAGE = Path(rankscope.__file__).parent
EVERYWHERE = {"errors", "restarting", "_version"}
MAY_IMPORT = {
    "wire": set(),
    "store": set(),
    "model": {"store"},
    "engine": {"model", "store"},
    "analysis": {"engine", "model", "store"},
    "views": {"analysis", "doctor", "engine", "store"},
    "importers": {"store"},
    "collect": {"store", "wire"},
    "doctor": {"collect", "launch", "wire"},
    "record": set(),
    "launch": set(),
    "upkeep": {"analysis", "engine", "store"},
    "server": {"analysis", "collect", "store", "upkeep", "views"},
    "cli": {
        "analysis",
        "collect",
        "doctor",
        "engine",
        "importers",
        "launch",
        "server",
        "store",
        "upkeep",
        "views",
    },
    "errors": set(),
    "restarting": set(),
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


def code_of(path):
    """Its nodes, without docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    prose = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [node for node in nodes if not (isinstance(node, ast.Constant) and node in prose)]


def texts_matching(pattern, path):
    constants = (node.value for node in code_of(path) if isinstance(node, ast.Constant))
    return [found for text in constants for found in re.findall(pattern, str(text))]


def methods_called(path):
    """Each with its first argument, if that is a constant."""
    return {
        (node.func.attr, getattr(next(iter(node.args), None), "value", None))
        for node in code_of(path)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    }


def test_views_hold_no_sql():
    for path in (PACKAGE / "views").rglob("*.py"):
        assert not texts_matching(r"\b(?:SELECT|FROM|JOIN|WHERE)\b", path), path
        assert not {"sql", "stream", "register"} & {name for name, _ in methods_called(path)}, path


def test_analysis_reads_no_stored_table():
    stored = rf"\b(?:FROM|JOIN)\s+(?:{'|'.join(TABLES)})\b"
    whole = {(method, table) for method in ("table", "as_recorded") for table in TABLES}
    found = {
        path.relative_to(PACKAGE).as_posix(): named
        for path in (PACKAGE / "analysis").rglob("*.py")
        if (named := [*texts_matching(stored, path), *whole & methods_called(path)])
    }
    assert found == {}, "name the model's relations: docs/model.md"


def test_every_public_name_can_be_imported():
    assert all(getattr(rankscope, name) for name in rankscope.__all__)
