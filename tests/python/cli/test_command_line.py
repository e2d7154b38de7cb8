import os
import re
import subprocess
import sys

import pytest
import typer

from rankscope import __version__
from rankscope.cli.main import app
from rankscope.cli.options import parse_duration, parse_size
from rankscope.views.terminal import format_bytes, format_ns, format_ranks, to_json
from support.runs import write_run

COMMANDS = [command.name for command in app.registered_commands]
RANKSCOPE = [sys.executable, "-m", "rankscope"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_commands_help_has_an_example_with_flags_that_exist(cli, command):
    code, out, _ = cli(command, "--help")
    assert code == 0
    examples = re.findall(rf"^ +(?:\S+=\S+ )*rankscope {command} (.*)", out, re.M)
    assert examples
    for example in examples:
        for flag in re.findall(r"--[a-z-]+", example.partition(" -- ")[0]):
            assert flag in out.partition("Options:")[2]


def test_help_and_import_load_no_heavy_library():
    script = f"""
import sys, rankscope
assert "typer" not in sys.modules
from rankscope.cli.main import main
for command in [[], *([name] for name in {COMMANDS})]:
    main([*command, "--help"])
print(*sys.modules, file=sys.stderr)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    heavy = {
        "aiohttp",
        "duckdb",
        "jinja2",
        "numpy",
        "plotly",
        "prometheus_client",
        "pyarrow",
        "zmq",
    }
    assert not heavy & set(result.stderr.split())


def test_version(cli):
    assert cli("--version") == (0, f"rankscope {__version__}\n", "")


def test_a_failure_is_one_safe_line(cli, tmp_path):
    assert cli("status", tmp_path / "a\x1b[2J") == (
        2,
        "",
        f"rankscope: {tmp_path}/a\\x1b[2J: no such folder.\n",
    )


def test_a_mistake_in_the_arguments_is_explained(cli, tmp_path):
    code, _, err = cli("export", tmp_path, "--last", "soon")
    assert code == 2 and "'soon' is not a duration such as" in err


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_no_traceback(tmp_path, flags):
    reading, writing = os.pipe()
    os.close(reading)
    command = [*RANKSCOPE, "status", write_run(tmp_path), *flags]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert result.stderr == b""


def test_a_terminal_without_unicode_gets_escapes(tmp_path):
    write_run(tmp_path, sources=[{"host": "节点"}])
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"\\u8282" in subprocess.check_output([*RANKSCOPE, "status", tmp_path], env=environment)


def test_durations_and_sizes():
    assert [parse_duration(t) for t in ("250ms", "1.5", "5m", " 2 H")] == [
        25 * 10**7,
        15 * 10**8,
        3 * 10**11,
        72 * 10**11,
    ]
    assert [parse_size(t) for t in ("12", "2GB", "1.5kib")] == [12, 2 * 10**9, 1536]
    for text in ("", "-1s", "5x", "nan", "9" * 30):
        with pytest.raises(typer.BadParameter):
            parse_duration(text)


def test_figures_have_three_digits_and_unknown_is_not_zero():
    assert [format_ns(ns) for ns in (None, 0, 999, 999_999, -12_340, 33e9, 6e11)] == [
        *("-", "0 ns", "999 ns", "1.00 ms", "-12.3 us", "33.0 s", "10.0 min"),
    ]
    assert [format_bytes(size) for size in (None, 5, 3 << 29)] == ["-", "5 B", "1.50 GiB"]
    assert format_ranks([7, 0, 2, 1]) == "0-2, 7"
    assert to_json({"a": (float("nan"),)}) == '{"a": [null]}'
