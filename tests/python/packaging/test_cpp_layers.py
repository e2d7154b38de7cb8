"""Includes point one way."""

import re

import pytest

from support.toolchain import ROOT

SOURCE = ROOT / "src"
RECORDING = {"base", "wire", "record"}
MAY_INCLUDE = {
    "base": set(),
    "wire": {"base"},
    "record": {"base", "wire"},
    "ship": RECORDING,
    "sink": {"base", "wire"},
    "compile": RECORDING,
    "gpu": RECORDING,
    "monitor": RECORDING | {"keep"},
    "keep": RECORDING | {"ship", "session"},
    "session": RECORDING | {"ship", "sink"},
    "c": RECORDING | {"session"},
    "capture": set(),
}


def includes(folder):
    return {
        found
        for path in (SOURCE / folder).rglob("*.[hc]*")
        for found in re.findall(r'^#include "(.*)"', path.read_text(), re.M)
    }


@pytest.mark.parametrize("layer", sorted(path.name for path in SOURCE.iterdir() if path.is_dir()))
def test_a_folder_includes_only_those_below_it(layer):
    folders = {header.split("/")[0] for header in includes(layer)}
    assert folders <= MAY_INCLUDE[layer] | {layer, "rankscope"}


def test_the_monitors_sources_and_outputs_do_not_know_each_other():
    assert not [header for header in includes("monitor/sources") if "/outputs/" in header]
    assert not [header for header in includes("monitor/outputs") if "/sources/" in header]
